package cli

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/textfile"
	"github.com/quorate-io/quorate/internal/yamltext"
)

// maxConfigSize is many times the size of a file that sets and documents every key.
const maxConfigSize = 32 << 10

// versionDirective matches a YAML 1.2 directive, which the parser rejects. The version affects no setting.
var versionDirective = regexp.MustCompile(`(?m)^%YAML[ \t]+1\.2\b`)

// setting is a flag's value from somewhere other than the command line.
type setting struct {
	key    string
	origin string // The file, line and key, or the variable name, for error messages.
	values []string
	isList bool
}

func readConfigFile(path string) ([]setting, error) {
	text, err := textfile.Read(path, maxConfigSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read the --config file: %w", err)
	}
	return parseConfig(path, text)
}

// parseConfig parses text, read from path, into settings. It uses the syntax tree, which keeps line numbers and each
// value's source text, so that the flag, not YAML, interprets values such as 1.10 or no.
func parseConfig(path, text string) ([]setting, error) {
	if json.Valid([]byte(text)) {
		// The YAML parser rejects the escape \/, which some JSON encoders write.
		text = strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(text)
	}
	documents, syntaxErr := yamltext.ParseDocuments(versionDirective.ReplaceAllString(text, "%YAML 1.1"))
	if syntaxErr != nil {
		return nil, fmt.Errorf("%s:%d: not valid YAML: %s", path, syntaxErr.Line, syntaxErr.Message)
	}
	var settings []setting
	for _, root := range documents {
		var err error
		switch {
		case yamltext.IsNull(root):
		case root.Kind != yaml.MappingNode:
			err = fmt.Errorf("%s: write each setting as `key: value`, with a space after the colon", formatPosition(path, root))
		case settings != nil:
			err = fmt.Errorf("%s: a second YAML document starts here: remove the --- above it", formatPosition(path, root))
		default:
			settings, err = parseSettings(path, root)
		}
		if err != nil {
			return nil, err
		}
	}
	return settings, nil
}

func parseSettings(path string, mapping *yaml.Node) ([]setting, error) {
	var settings []setting
	keyLines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		if line, isDuplicate := keyLines[key.Value]; isDuplicate {
			return nil, fmt.Errorf("%s: not valid YAML: mapping key %q already defined at line %d", formatPosition(path, key), key.Value, line)
		}
		keyLines[key.Value] = key.Line
		s, err := parseSetting(path, key, pair[1])
		if err != nil {
			return nil, err
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func parseSetting(path string, key, value *yaml.Node) (setting, error) {
	s := setting{key: key.Value, origin: formatPosition(path, key) + ": " + key.Value}
	nodes := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode && !hasAnchorOrTag(value) {
		nodes, s.isList = value.Content, true
	}
	for _, node := range nodes {
		switch {
		case node.Kind != yaml.ScalarNode || hasAnchorOrTag(node):
			return s, fmt.Errorf("%s must be a plain value or a list of them, without nested keys, anchors or tags: put unusual text in quotes", s.origin)
		case yamltext.IsNull(node):
		case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
			s.values = append(s.values, strings.TrimSpace(node.Value))
		default:
			s.values = append(s.values, node.Value)
		}
	}
	return s, nil
}

func hasAnchorOrTag(node *yaml.Node) bool {
	return node.Anchor != "" || node.Style&yaml.TaggedStyle != 0
}

func formatPosition(path string, node *yaml.Node) string {
	return fmt.Sprintf("%s:%d", path, node.Line)
}
