// Package compat_test checks the current code against golden files that commit 41a5ee1 wrote.
//
// A failure means that a stored format, a wire format or a public name has changed: fix the code, not the golden file.
// A listing (*.txt) may gain lines, but must keep every golden line. A JSON sample must be equal after a round trip.
// retired_test.go and findConfigKey have the only exceptions.
//
// Only bindings_test.go names the product's internal identifiers. The private keys in testdata protect nothing.
//
// To write the golden files, copy this package into a checkout of 41a5ee1 and run:
//
//	go test ./test/compat -update
package compat_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

const (
	goldenCommit = "41a5ee1"
	goldenDir    = "testdata/" + goldenCommit
	moduleDir    = "../.."
)

var shouldUpdate = flag.Bool("update", false, "write the golden files; requires the source of commit "+goldenCommit)

func TestMain(m *testing.M) {
	flag.Parse()
	if *shouldUpdate {
		diff := exec.Command("git", "-C", moduleDir, "diff", "--quiet", goldenCommit, "--", ".", ":!test/compat")
		if err := diff.Run(); err != nil {
			fmt.Fprintf(os.Stderr, "-update requires the source outside test/compat to equal commit %s: git diff: %v\n", goldenCommit, err)
			os.Exit(2)
		}
	}
	m.Run()
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	lab.NoError(t, err)
	return content
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	lab.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	lab.NoError(t, os.WriteFile(path, content, 0o600))
}

// copyDir replaces targetDir with a copy of sourceDir. Files get mode 0600, which git does not preserve.
func copyDir(t *testing.T, sourceDir, targetDir string) {
	t.Helper()
	lab.NoError(t, os.RemoveAll(targetDir))
	for _, name := range listFiles(t, sourceDir) {
		writeFile(t, filepath.Join(targetDir, name), readFile(t, filepath.Join(sourceDir, name)))
	}
}

// listFiles returns the paths of all files below dir, relative to dir.
func listFiles(t *testing.T, dir string) []string {
	t.Helper()
	var names []string
	lab.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func goldenPath(name string) string { return filepath.Join(goldenDir, name) }

func readGolden(t *testing.T, name string) []byte {
	t.Helper()
	return readFile(t, goldenPath(name))
}

func readGoldenLines(t *testing.T, name string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(string(readGolden(t, name))), "\n")
}

// compareListing returns an error if lines lacks a line of the golden file name. With -update it writes that file first.
func compareListing(t *testing.T, name string, lines []string) error {
	t.Helper()
	if len(lines) == 0 {
		return fmt.Errorf("the current listing for %s is empty", goldenPath(name))
	}
	if *shouldUpdate {
		sorted := slices.Compact(slices.Sorted(slices.Values(lines)))
		writeFile(t, goldenPath(name), []byte(strings.Join(sorted, "\n")+"\n"))
	}
	missing := slices.DeleteFunc(readGoldenLines(t, name), func(line string) bool {
		return slices.Contains(lines, line) || slices.Contains(retiredLines[name], line)
	})
	if len(missing) > 0 {
		return fmt.Errorf("the current listing lacks these lines of %s:\n%s", goldenPath(name), strings.Join(missing, "\n"))
	}
	return nil
}

func requireListing(t *testing.T, name string, lines []string) {
	t.Helper()
	lab.NoError(t, compareListing(t, name, lines))
}

func encodeJSON(t *testing.T, value any) []byte {
	t.Helper()
	content, err := json.MarshalIndent(value, "", "  ")
	lab.NoError(t, err)
	return append(content, '\n')
}

// decodeJSON returns numbers as json.Number, which preserves 64-bit integers.
func decodeJSON(t *testing.T, content []byte) any {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("cannot decode %q as JSON: %v", content, err)
	}
	return value
}

// lookupJSON returns the value at the dot-separated keyPath, or nil if there is none.
func lookupJSON(value any, keyPath string) any {
	for key := range strings.SplitSeq(keyPath, ".") {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	return value
}

// requireEqualJSON ignores whitespace and key order.
func requireEqualJSON(t *testing.T, got, want []byte) {
	t.Helper()
	if !reflect.DeepEqual(decodeJSON(t, got), decodeJSON(t, want)) {
		t.Fatalf("JSON differs\ngot:\n%s\nwant:\n%s", got, want)
	}
}

// listJSONShape returns one line, "key path: JSON type", for each value in content.
func listJSONShape(t *testing.T, content []byte) []string {
	t.Helper()
	return appendShape(nil, "$", decodeJSON(t, content))
}

func appendShape(lines []string, keyPath string, value any) []string {
	jsonType := "null"
	switch value := value.(type) {
	case map[string]any:
		jsonType = "object"
		isKeyedByMemberID := strings.HasSuffix(keyPath, ".holders") || strings.HasSuffix(keyPath, ".versions")
		for key, element := range value {
			if isKeyedByMemberID {
				key = "*"
			}
			lines = appendShape(lines, keyPath+"."+key, element)
		}
	case []any:
		jsonType = "array"
		for _, element := range value {
			lines = appendShape(lines, keyPath+"[]", element)
		}
	case string:
		jsonType = "string"
	case json.Number:
		jsonType = "number"
	case bool:
		jsonType = "boolean"
	}
	return append(lines, keyPath+": "+jsonType)
}
