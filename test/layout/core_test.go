package layout_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	messagesPackage = modulePrefix + "internal/plan/messages"
	maxMethodCount  = 30
	maxFieldCount   = 20
)

// listCorePackages is listPackages for the packages that make the safety decisions.
func listCorePackages(t *testing.T, field string) [][]string {
	t.Helper()
	packages := listPackages(t, field, "./internal/reason", "./internal/cluster", "./internal/plan/...", "./internal/recovery")
	return slices.DeleteFunc(packages, func(p []string) bool { return p[0] == messagesPackage })
}

// visitCoreFiles calls visit for each file of the core that is not a test. path is relative to the module root.
func visitCoreFiles(t *testing.T, visit func(path string, file *ast.File)) {
	t.Helper()
	for _, p := range listCorePackages(t, "GoFiles") {
		for _, name := range p[1:] {
			path := filepath.Join(strings.TrimPrefix(p[0], modulePrefix), name)
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("../..", path), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			visit(path, file)
		}
	}
}

func TestCoreImportsNoIOOrMessages(t *testing.T) {
	allowed := []string{
		"cmp", "crypto/sha1", "encoding/binary", "encoding/json", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "net/netip", "reflect", "regexp",
		"runtime/debug", "slices", "strconv", "strings", "time",
		"github.com/coreos/go-semver/semver",
	}
	packages := listCorePackages(t, "Imports")
	for _, p := range packages {
		allowed = append(allowed, p[0])
	}
	for _, p := range packages {
		for _, imported := range p[1:] {
			if !slices.Contains(allowed, imported) {
				t.Errorf("%s imports %s, which is neither in the core nor known to be free of I/O", p[0], imported)
			}
		}
	}
}

func TestCoreIsDeterministic(t *testing.T) {
	forbidden := regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer|LoadLocation)|fmt\.(Print|Scan).*)$`)
	visitCoreFiles(t, func(path string, file *ast.File) {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.SelectorExpr:
				if name := types.ExprString(node); forbidden.MatchString(name) {
					t.Errorf("%s uses %s", path, name)
				}
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s uses a goroutine or a channel", path)
			}
		}
	})
}

// isValidator reports whether declaration validates flags or stored text in package cluster. Its message is not a reason.
func isValidator(path string, declaration ast.Decl) bool {
	function, isFunction := declaration.(*ast.FuncDecl)
	if !isFunction || filepath.Dir(path) != "internal/cluster" {
		return false
	}
	return function.Name.Name == "Difference" || strings.HasSuffix(strings.TrimSuffix(types.ExprString(function.Type), ")"), " error")
}

func TestCoreHasNoProse(t *testing.T) {
	twoWords := regexp.MustCompile(`(^.| )[A-Za-z]+[,:;]? [A-Za-z]+([ ,:;]|.$)`)
	visitCoreFiles(t, func(path string, file *ast.File) {
		for _, declaration := range file.Decls {
			if isValidator(path, declaration) {
				continue
			}
			for node := range ast.Preorder(declaration) {
				if literal, isLiteral := node.(*ast.BasicLit); isLiteral && twoWords.MatchString(literal.Value) {
					t.Errorf("%s has the text %s: return a reason.Code, and add the text to internal/plan/messages", path, literal.Value)
				}
			}
		}
	})
}

func TestCoreTypesAreSmall(t *testing.T) {
	methodCounts := map[string]int{}
	visitCoreFiles(t, func(path string, file *ast.File) {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv != nil {
					methodCounts[filepath.Dir(path)+"."+strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")]++
				}
			case *ast.TypeSpec:
				if structType, isStruct := node.Type.(*ast.StructType); isStruct && structType.Fields.NumFields() > maxFieldCount {
					t.Errorf("%s: %s has %d fields, want at most %d", path, node.Name, structType.Fields.NumFields(), maxFieldCount)
				}
			}
		}
	})
	for name, count := range methodCounts {
		if count > maxMethodCount {
			t.Errorf("%s has %d methods, want at most %d", name, count, maxMethodCount)
		}
	}
}
