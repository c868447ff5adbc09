package sanitize

import "testing"

func TestLineEscapesNonGraphicCharacters(t *testing.T) {
	for text, want := range map[string]string{
		`etcd-0 "größe" 名前 C:\x it's`: `etcd-0 "größe" 名前 C:\x it's`,
		"a\x1b[2Jb\u009b":             `a\x1b[2Jb\u009b`,
		"a\r\n\tb":                    `a\r\n\tb`,
		"a\u202eb\u2028":              `a\u202eb\u2028`,
		"a\x9bb":                      "a\ufffdb",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestLinesKeepsOnlyLineBreaks(t *testing.T) {
	if got, want := Lines("a\r\nb\x07\n"), "a\\r\nb\\a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
