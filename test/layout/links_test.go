package layout_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	linkPattern    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	nonSlugPattern = regexp.MustCompile(`[^\w -]`)
)

func TestDocLinksResolveAndCoverAllPages(t *testing.T) {
	rootPages, _ := filepath.Glob("../../*.md")
	pages, _ := filepath.Glob("../../docs/*.md")
	linked := map[string]bool{"../../README.md": true}
	for _, page := range slices.Concat(rootPages, pages) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range linkPattern.FindAllStringSubmatch(string(text), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !slices.Contains(readAnchors(target), match[2]) {
				t.Errorf("%s: broken link %s", filepath.Base(page), match[0])
			}
		}
	}
	for _, page := range slices.Concat(rootPages, pages) {
		if !linked[page] {
			t.Errorf("nothing links to %s", filepath.Base(page))
		}
	}
}

func readAnchors(page string) []string {
	text, _ := os.ReadFile(page) // a directory has no anchors
	var slugs []string
	for _, match := range headingPattern.FindAllStringSubmatch(string(text), -1) {
		slugs = append(slugs, strings.ReplaceAll(nonSlugPattern.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}
