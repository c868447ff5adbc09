package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// readConfigText parses text as a config file, and returns the settings formatted on one line, or the error message.
func readConfigText(t *testing.T, text string) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "q.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	settings, err := readConfigFile(path)
	if err != nil {
		return strings.TrimPrefix(err.Error(), dir+"/")
	}
	var line []string
	for _, s := range settings {
		line = append(line, fmt.Sprintf("%s=%q", s.key, s.values))
	}
	return strings.Join(line, " ")
}

func TestConfigFileAcceptsEncodingsAndStyles(t *testing.T) {
	const clean = "# Settings\nsize: 3\npeers:\n  - a\n  - b\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":             "\ufeffsize: 3\npeers: [a, b]",
		"UTF-16":          utf16,
		"blank lines":     "\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"document marks":  "%YAML 1.2\n---\n" + clean + "...\n",
		"a final ---":     "---\n" + clean + "---\n",
		"comment, then -": "# Settings\n---\n" + clean,
		"JSON":            `{"size": 3, "peers": ["a", "b"]}`,
		"quotes":          "'size': \"3\" # three\npeers: ['a', b]\n",
	} {
		if got, want := readConfigText(t, text), `size=["3"] peers=["a" "b"]`; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestConfigFilePreservesValueText(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "",
		"# nothing\n":                  "",
		"a: 1.10\nb: no\nc: 007\nd:\n": `a=["1.10"] b=["no"] c=["007"] d=[]`,
		"a: >\n  x,\n  y\n":            `a=["x, y"]`,
		"a: ::1\nb: x://y/z?k=v#f\n":   `a=["::1"] b=["x://y/z?k=v#f"]`,
		`{"a": "x\/y\\/"}`:             `a=["x/y\\/"]`,
		"a: prod-%d\n":                 `a=["prod-%d"]`,
	} {
		if got := readConfigText(t, text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestConfigFileErrorsNameCause(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb: 2\na: 3\n":                 `q.yaml:3: not valid YAML: mapping key "a" already defined`,
		"a: 1\nb: \"open\n":                  "q.yaml:2: not valid YAML",
		"a: [1,\n":                           "q.yaml:1: not valid YAML",
		"size:3\n":                           "q.yaml:1: write each setting as `key: value`",
		"- a\n":                              "q.yaml:1: write each setting",
		"a: 1\n---\nb: 2\n":                  "q.yaml:3: a second YAML document",
		"agent:\n  size: 3\n":                "q.yaml:1: agent must be a plain value",
		"a: &x 1\nb: *x\n":                   "q.yaml:1: a must be a plain value",
		strings.Repeat("[", maxConfigSize):   "q.yaml:1: not valid YAML: exceeded max depth",
		"a: [[1]]\n":                         "q.yaml:1: a must be a plain value",
		"a: 1\nlisten: [::1]:2379\n":         "q.yaml:2: ",
		strings.Repeat("#", maxConfigSize+1): "q.yaml is larger than 32 KiB",
	} {
		if got := readConfigText(t, text); !strings.Contains(got, want) {
			t.Errorf("%.40q: got %s, want %s", text, got, want)
		}
	}
}
