package compat_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// These tests cover strings that a healthy loopback cluster does not produce. They find each in the source
// by its value, not by its identifier, so a rename does not affect them.

// enumMarkers maps a label to one value that identifies the enum type.
var enumMarkers = map[string]string{
	"admin-request-kind":   "cancel-replace",
	"backup-reason":        "scheduled",
	"ca-role":              "clients",
	"data-state":           "prepared",
	"doctor-mark":          "not checked",
	"doctor-severity":      "warning",
	"etcd-state":           "unresponsive",
	"gateway-member-state": "unchecked",
	"record-state":         "proposed",
	"record-type":          "AAAA",
	"rotation-phase":       "switch",
	"status-dns":           "served",
	"status-role":          "vacant",
}

// structMarkers maps a label to one JSON key that identifies an unexported, stored struct type.
var structMarkers = map[string]string{"volume-claim-file": "fileSystem", "records-configmap": "sets"}

// fixedNamePattern matches the agent API's paths and headers, stored file names and Kubernetes keys.
var fixedNamePattern = regexp.MustCompile(`^(/v1/(report|order|survivor|stage|backups)|Quorate-\w+|\.quorate-[\w-]+|quorate-seed(\.new)?|seed\.json|quorate\.io/[\w-]+)$`)

// parseSources returns the non-test Go files below dir, which is relative to the module root, by path.
func parseSources(t *testing.T, dir string) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	for _, name := range listFiles(t, filepath.Join(moduleDir, dir)) {
		if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(moduleDir, dir, name), nil, parser.SkipObjectResolution)
			lab.NoError(t, err)
			files[name] = file
		}
	}
	return files
}

// visitNodes calls visit for each node of type N in files.
func visitNodes[N ast.Node](files map[string]*ast.File, visit func(packageDir string, node N)) {
	for name, file := range files {
		for node := range ast.Preorder(file) {
			if typed, ok := node.(N); ok {
				visit(filepath.Dir(name), typed)
			}
		}
	}
}

func parseStringLiteral(expr ast.Expr) (string, bool) {
	literal, ok := expr.(*ast.BasicLit)
	if !ok || literal.Kind != token.STRING {
		return "", false
	}
	value, err := strconv.Unquote(literal.Value)
	return value, err == nil
}

// listEnumValues returns the string constants of each type that has a constant equal to marker.
func listEnumValues(files map[string]*ast.File, marker string) []string {
	valuesByType := map[string][]string{}
	visitNodes(files, func(packageDir string, spec *ast.ValueSpec) {
		for _, expr := range spec.Values {
			if value, ok := parseStringLiteral(expr); ok && spec.Type != nil {
				typeName := packageDir + "." + types.ExprString(spec.Type)
				valuesByType[typeName] = append(valuesByType[typeName], value)
			}
		}
	})
	var matches []string
	for _, values := range valuesByType {
		if slices.Contains(values, marker) {
			matches = append(matches, values...)
		}
	}
	return matches
}

// listJSONTags returns the JSON tags of each struct type that has the key marker.
func listJSONTags(files map[string]*ast.File, marker string) []string {
	var matches []string
	visitNodes(files, func(_ string, structType *ast.StructType) {
		var tags []string
		for _, field := range structType.Fields.List {
			if field.Tag != nil {
				tag, _ := parseStringLiteral(field.Tag)
				tags = append(tags, reflect.StructTag(tag).Get("json"))
			}
		}
		if slices.ContainsFunc(tags, func(tag string) bool { return strings.HasPrefix(tag+",", marker+",") }) {
			matches = append(matches, tags...)
		}
	})
	return matches
}

func TestSourceKeepsStrings(t *testing.T) {
	t.Parallel()
	files := parseSources(t, "internal")
	t.Run("enums", func(t *testing.T) {
		var lines []string
		for label, marker := range enumMarkers {
			for _, value := range listEnumValues(files, marker) {
				lines = append(lines, label+": "+value)
			}
		}
		requireListing(t, "enums.txt", lines)
	})
	t.Run("stored keys", func(t *testing.T) {
		var lines []string
		for label, marker := range structMarkers {
			for _, tag := range listJSONTags(files, marker) {
				lines = append(lines, label+": "+tag)
			}
		}
		requireListing(t, "stored/json-tags.txt", lines)
	})
	t.Run("fixed names", func(t *testing.T) {
		var lines []string
		visitNodes(files, func(_ string, literal *ast.BasicLit) {
			if value, ok := parseStringLiteral(literal); ok && fixedNamePattern.MatchString(value) {
				lines = append(lines, value)
			}
		})
		requireListing(t, "fixed-names.txt", lines)
	})
}

// A step name is a kind of membership change, or the constant result of a method in the planner.
func TestPlannerKeepsStepNames(t *testing.T) {
	t.Parallel()
	files := parseSources(t, "internal/plan")
	names := listEnumValues(files, "add-learner")
	visitNodes(files, func(_ string, method *ast.FuncDecl) {
		if method.Recv == nil || len(method.Body.List) != 1 {
			return
		}
		if statement, ok := method.Body.List[0].(*ast.ReturnStmt); ok && len(statement.Results) == 1 {
			if name, ok := parseStringLiteral(statement.Results[0]); ok {
				names = append(names, name)
			}
		}
	})
	requireListing(t, "metrics/steps.txt", names)
}

// The operator's command tree is unexported, and linking its binary would exceed this package's time budget.
func TestOperatorKeepsFlags(t *testing.T) {
	t.Parallel()
	var lines []string
	visitNodes(parseSources(t, "internal/operator"), func(_ string, literal *ast.CompositeLit) {
		fields := map[string]string{}
		for _, element := range literal.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok {
				fields[types.ExprString(pair.Key)], _ = parseStringLiteral(pair.Value)
			}
		}
		if _, isCommand := fields["Action"]; isCommand && fields["Name"] != "" {
			lines = append(lines, "command "+fields["Name"])
		} else if selector, ok := literal.Type.(*ast.SelectorExpr); ok && strings.HasSuffix(selector.Sel.Name, "Flag") {
			lines = append(lines, "--"+fields["Name"]+" "+selector.Sel.Name+" default="+strconv.Quote(fields["Value"]))
		}
	})
	requireListing(t, "operator-commands.txt", lines)
}

// A test in internal/doctor requires docs/doctor-codes.md to match the code.
func TestDoctorKeepsFindingCodes(t *testing.T) {
	t.Parallel()
	codeColumn := regexp.MustCompile("(?m)^\\|[^|\n]*\\| `([a-z0-9-]+)` \\|")
	var codes []string
	for _, match := range codeColumn.FindAllSubmatch(readFile(t, filepath.Join(moduleDir, "docs/doctor-codes.md")), -1) {
		codes = append(codes, string(match[1]))
	}
	requireListing(t, "output/doctor-codes.txt", codes)
}
