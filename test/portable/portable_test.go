// Package portable_test type-checks quorate for macOS and for arm64, which avoids the minutes that cross-compiling
// takes.
package portable_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// listedPackage is a package as `go list` describes it.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	Module          struct{ Main bool }
}

type importer func(path string) *types.Package

func (i importer) Import(path string) (*types.Package, error) { return i(path), nil }

func TestTypeCheckPassesOnMacOS(t *testing.T) { typeCheck(t, "darwin") }

func TestTypeCheckPassesOnLinuxARM64(t *testing.T) { typeCheck(t, "linux") }

func typeCheck(t *testing.T, goos string) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,Module", "../../cmd/quorate")
	list.Env, list.Stderr = append(os.Environ(), "GOOS="+goos, "GOARCH=arm64", "CGO_ENABLED=0"), t.Output()
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	checked, fileSet := map[string]*types.Package{"unsafe": types.Unsafe}, token.NewFileSet()
	for packages := json.NewDecoder(bytes.NewReader(output)); packages.More(); {
		var p listedPackage
		if err := packages.Decode(&p); err != nil {
			t.Fatal(err)
		}
		if checked[p.ImportPath] != nil {
			continue
		}
		config := types.Config{
			IgnoreFuncBodies: !p.Module.Main, Sizes: types.SizesFor("gc", "arm64"), Error: func(err error) { t.Error(err) },
			Importer: importer(func(path string) *types.Package {
				if vendored, ok := p.ImportMap[path]; ok {
					return checked[vendored]
				}
				return checked[path]
			}),
		}
		checked[p.ImportPath], _ = config.Check(p.ImportPath, fileSet, parseFiles(t, fileSet, p), nil) // config.Error has reported every error
	}
	if checked["github.com/quorate-io/quorate/internal/cli"] == nil {
		t.Fatal("internal/cli was not among the checked packages")
	}
}

func parseFiles(t *testing.T, fileSet *token.FileSet, p listedPackage) (files []*ast.File) {
	t.Helper()
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(fileSet, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}
