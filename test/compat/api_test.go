package compat_test

import (
	"go/ast"
	"go/types"
	"path"
	"strings"
	"testing"
)

func TestPublicPackagesKeepAPI(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"srv", "api/v1alpha1"} {
		t.Run(dir, func(t *testing.T) {
			var lines []string
			for name, file := range parseSources(t, dir) {
				if path.Dir(name) == "." {
					normalizeFile(file)
					lines = append(lines, listDeclarations(file)...)
				}
			}
			requireListing(t, "api/"+path.Base(dir)+".txt", lines)
		})
	}
}

// normalizeFile removes parameter and result names, and replaces import names with import paths.
func normalizeFile(file *ast.File) {
	importPaths := map[string]string{}
	for _, spec := range file.Imports {
		importPath, _ := parseStringLiteral(spec.Path)
		name := path.Base(importPath)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		importPaths[name] = importPath
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncType:
			removeNames(node.Params)
			removeNames(node.Results)
		case *ast.SelectorExpr:
			if qualifier, ok := node.X.(*ast.Ident); ok && importPaths[qualifier.Name] != "" {
				qualifier.Name = importPaths[qualifier.Name]
			}
		}
	}
}

func removeNames(fields *ast.FieldList) {
	if fields == nil {
		return
	}
	var unnamed []*ast.Field
	for _, field := range fields.List {
		for range max(1, len(field.Names)) {
			unnamed = append(unnamed, &ast.Field{Type: field.Type})
		}
	}
	fields.List = unnamed
}

// listDeclarations returns one line for each exported function, method, type, field, constant and variable.
func listDeclarations(file *ast.File) []string {
	var lines []string
	for _, declaration := range file.Decls {
		switch declaration := declaration.(type) {
		case *ast.FuncDecl:
			lines = append(lines, listFunction(declaration)...)
		case *ast.GenDecl:
			for _, spec := range declaration.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					lines = append(lines, listType(spec)...)
				case *ast.ValueSpec:
					lines = append(lines, listValues(declaration.Tok.String(), spec)...)
				}
			}
		}
	}
	return lines
}

func listFunction(function *ast.FuncDecl) []string {
	if !function.Name.IsExported() {
		return nil
	}
	signature := function.Name.Name + strings.TrimPrefix(types.ExprString(function.Type), "func")
	if function.Recv == nil {
		return []string{"func " + signature}
	}
	receiver := types.ExprString(function.Recv.List[0].Type)
	if !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
		return nil
	}
	return []string{"method (" + receiver + ") " + signature}
}

func listType(spec *ast.TypeSpec) []string {
	if !spec.Name.IsExported() {
		return nil
	}
	prefix := "type " + spec.Name.Name + " "
	if spec.Assign.IsValid() {
		prefix += "= "
	}
	structType, isStruct := spec.Type.(*ast.StructType)
	if !isStruct {
		return []string{prefix + types.ExprString(spec.Type)}
	}
	lines := []string{prefix + "struct"}
	for _, field := range structType.Fields.List {
		description := types.ExprString(field.Type)
		if field.Tag != nil {
			description += " " + field.Tag.Value
		}
		if len(field.Names) == 0 {
			lines = append(lines, prefix+"embeds "+description)
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, prefix+"field "+name.Name+" "+description)
			}
		}
	}
	return lines
}

// listValues describes the names in spec. keyword is const or var.
func listValues(keyword string, spec *ast.ValueSpec) []string {
	var lines []string
	for i, name := range spec.Names {
		if !name.IsExported() {
			continue
		}
		line := keyword + " " + name.Name
		if spec.Type != nil {
			line += " " + types.ExprString(spec.Type)
		}
		if i < len(spec.Values) {
			if literal, ok := spec.Values[i].(*ast.CompositeLit); ok {
				line += " " + types.ExprString(literal.Type)
			} else {
				line += " = " + types.ExprString(spec.Values[i])
			}
		}
		lines = append(lines, line)
	}
	return lines
}
