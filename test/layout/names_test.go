package layout_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// retiredTerms maps each term that names must not contain to its replacement. Regular inflections are derived by
// inflect. Words that also have a technical meaning, such as "found", "double", "place" and "site", are not listed.
var retiredTerms = map[string]string{
	"ambush":     "inject",
	"aside":      "quarantine",
	"befall":     "apply fault",
	"blamed":     "has corrupt alarm",
	"book":       "host table",
	"briefing":   "child config",
	"camp":       "node group",
	"cramped":    "lacks defrag space",
	"crowded":    "near quota",
	"dismiss":    "stop member",
	"electorate": "acceptors",
	"eventually": "wait until",
	"folder":     "dir",
	"founder":    "initial member",
	"founding":   "bootstrap",
	"hear":       "reachable",
	"heard":      "reachable",
	"heir":       "next leader",
	"hindrance":  "blocker",
	"holder":     "member location",
	"intent":     "desired state",
	"janitor":    "reaper",
	"kin":        "same cluster",
	"meddling":   "manual change",
	"mend":       "repair",
	"mishap":     "failure",
	"mute":       "probe failed",
	"news":       "digest or notify",
	"nudge":      "wake",
	"obey":       "handle request",
	"objection":  "blocker",
	"obstacle":   "blocker",
	"patience":   "timeout",
	"plant":      "install image",
	"refusal":    "blocker or rejection",
	"rig":        "fixture",
	"rival":      "conflicting",
	"salvage":    "replay WAL",
	"scene":      "topology",
	"seat":       "assignment",
	"seedbed":    "staging area",
	"setback":    "last failure",
	"shun":       "backoff",
	"slip":       "typo",
	"sound":      "healthy",
	"speaker":    "authoritative report",
	"stock":      "unmanaged",
	"stranger":   "foreign",
	"survey":     "report set",
	"survivor":   "recovery candidate",
	"teeth":      "mutation",
	"tend":       "maintain",
	"trouble":    "problem",
	"turn":       "disruption permit",
	"unwanted":   "undesired or unexpected",
	"upkeep":     "maintenance",
	"wanted":     "desired, expected or requested",
	"wasteful":   "fragmented",
	"witness":    "confirmation",
	"world":      "planner or simulator",
}

// publicPackages are the directories whose exported identifiers other modules use, and which cannot be renamed.
var publicPackages = []string{"api/v1alpha1", "srv"}

// replacementByWord is retiredTerms with every inflection as a key.
var replacementByWord = func() map[string]string {
	replacements := map[string]string{}
	for term, replacement := range retiredTerms {
		for _, word := range inflect(term) {
			replacements[word] = replacement
		}
	}
	return replacements
}()

// inflect returns term with each regular English suffix. Some results are not words, which is harmless.
func inflect(term string) []string {
	stem, doubled := strings.TrimSuffix(term, "e"), term+term[len(term)-1:]
	return []string{term, term + "s", term + "es", stem + "ed", stem + "ing", doubled + "ed", doubled + "ing"}
}

var (
	acronymEndPattern = regexp.MustCompile(`([A-Z])([A-Z][a-z])`)
	wordPattern       = regexp.MustCompile(`[A-Z]*[a-z]+|[A-Z]+`)
)

// checkName returns one message for each retired word of name, which is in camelCase, snake_case or kebab-case.
func checkName(position, name string) []string {
	var messages []string
	for _, word := range wordPattern.FindAllString(acronymEndPattern.ReplaceAllString(name, "$1 $2"), -1) {
		word = strings.ToLower(word)
		if replacement, ok := replacementByWord[word]; ok {
			messages = append(messages, fmt.Sprintf("%s: %s contains %q: use %s", position, name, word, replacement))
		}
	}
	return messages
}

// listDeclarations returns the identifiers that root declares, at any depth.
func listDeclarations(root ast.Node) []*ast.Ident {
	var declared []*ast.Ident
	addIdentifiers := func(expressions ...ast.Expr) {
		for _, expression := range expressions {
			if identifier, ok := expression.(*ast.Ident); ok && identifier != nil {
				declared = append(declared, identifier)
			}
		}
	}
	for node := range ast.Preorder(root) {
		switch node := node.(type) {
		case *ast.File:
			addIdentifiers(node.Name)
		case *ast.ImportSpec:
			addIdentifiers(node.Name)
		case *ast.FuncDecl:
			addIdentifiers(node.Name)
		case *ast.TypeSpec:
			addIdentifiers(node.Name)
		case *ast.LabeledStmt:
			addIdentifiers(node.Label)
		case *ast.ValueSpec:
			declared = append(declared, node.Names...)
		case *ast.Field:
			declared = append(declared, node.Names...)
		case *ast.AssignStmt:
			if node.Tok == token.DEFINE {
				addIdentifiers(node.Lhs...)
			}
		case *ast.RangeStmt:
			if node.Tok == token.DEFINE {
				addIdentifiers(node.Key, node.Value)
			}
		}
	}
	return declared
}

// findRetiredTerms checks the path and the declarations of every Go file in tree, whatever its module or build tags.
func findRetiredTerms(t *testing.T, tree fs.FS) (messages []string, fileCount int) {
	t.Helper()
	fileSet := token.NewFileSet()
	err := fs.WalkDir(tree, ".", func(filePath string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && filePath != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(filePath) != ".go":
			return nil
		}
		source, err := fs.ReadFile(tree, filePath)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(fileSet, filePath, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		fileCount++
		for element := range strings.SplitSeq(filePath, "/") {
			messages = append(messages, checkName(filePath, element)...)
		}
		isPublic := slices.Contains(publicPackages, path.Dir(filePath)) && !strings.HasSuffix(filePath, "_test.go")
		for _, identifier := range listDeclarations(file) {
			if !isPublic || !identifier.IsExported() {
				messages = append(messages, checkName(fileSet.Position(identifier.Pos()).String(), identifier.Name)...)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return messages, fileCount
}

func TestNamesContainNoRetiredTerms(t *testing.T) {
	messages, fileCount := findRetiredTerms(t, os.DirFS("../.."))
	if fileCount == 0 {
		t.Fatal("no Go files under ../..")
	}
	for _, message := range messages {
		t.Error(message)
	}
}

func TestCheckNameMatchesWholeWords(t *testing.T) {
	for name, want := range map[string]int{
		"folder": 1, "dataFolders": 1, "PKIFolder": 1, "STOCK_CA": 1, "seat2": 1, "stock_test.go": 1,
		"shunned": 1, "salvaging": 1, "witnesses": 1, "stockFolder": 2,
		"returnCode": 0, "trigger": 0, "extend": 0, "bookmark": 0, "mutex": 0, "kind": 0, "newServer": 0, "notFound": 0,
	} {
		if got := checkName("a.go", name); len(got) != want {
			t.Errorf("checkName(%q) = %q, want %d messages", name, got, want)
		}
	}
}

func TestFindRetiredTermsReportsDeclarationsAndPaths(t *testing.T) {
	for _, c := range []struct{ path, source, want string }{
		{"a/a.go", "func openFolder() {}", `a/a.go:2:6: openFolder contains "folder": use dir`},
		{"a/a.go", "type seat int", "use assignment"},
		{"a/a.go", "type t struct{ Patience int }", "use timeout"},
		{"a/a.go", "const patience = 1", "use timeout"},
		{"a/a.go", "func f(patience int) {}", "use timeout"},
		{"a/a.go", "func f() { patience := 1 }", "use timeout"},
		{"a/a.go", "func f() { for _, seat := range x {} }", "use assignment"},
		{"a/a.go", `import stock "os"`, "use unmanaged"},
		{"a/upkeep_test.go", "", "use maintenance"},
		{"rig/a.go", "", "use fixture"},
		{"srv/a.go", "var patience int", "use timeout"},
		{"srv/a_test.go", "func TestPatience() {}", "use timeout"},
		{"srv/a.go", "var Patience int", ""},
		{"a/a.go", `var dir = other.Folder("folder") // folder`, ""},
	} {
		messages, _ := findRetiredTerms(t, fstest.MapFS{c.path: {Data: []byte("package a\n" + c.source)}})
		if got := strings.Join(messages, "\n"); !strings.HasSuffix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s with %q: got %q, want %q", c.path, c.source, got, c.want)
		}
	}
}
