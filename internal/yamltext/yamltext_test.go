package yamltext

import "testing"

func TestParseDocumentsReportsErrorLine(t *testing.T) {
	for text, want := range map[string]int{
		"a: \"open\nb: 1\nc: 2\n":                  1,
		"a: [1,\n 2,\n 3,\n 4\n ]\nb: [x\nc: 2\n":  6,
		"a: b: c\nd: 1\n":                          1,
		"a: 1\nb: \"open\nc: 2\nd: 3\n":            2,
		"a: 1\nb: [x\nc: 2\nd: 3\n":                2,
		"a: 1\n\tb: 2\nc: 3\n":                     2,
		"# comment\na: 1\nb:\n  c: 1\n d: 2\ne:\n": 5,
		"a: [\n  1,\n  2]\nb: *unknown\nc: 1":      4,
		"a: 1\n---\nb: 2\n- c":                     4,
	} {
		if _, err := ParseDocuments(text); err == nil || err.Line != want {
			t.Errorf("%q: got %v, want an error at line %d", text, err, want)
		}
	}
}
