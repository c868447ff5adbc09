package etcdconf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/yamltext"
)

// document is the first YAML document of a file that is not empty, with the line of each of its values.
type document struct {
	source
	root *yaml.Node
	// lines is keyed by a path such as $.spec.containers[0].name.
	lines map[string]int
}

// maxPathSize exceeds the length of every path that findPosition needs. Without it, the total size of the paths would be
// quadratic in the size of the file.
const maxPathSize = 128

func parseYAML(file source) (document, *Error) {
	doc := document{file, &yaml.Node{}, map[string]int{}}
	roots, err := yamltext.ParseDocuments(file.text)
	if err != nil {
		return doc, doc.convertError(err)
	}
	if roots = slices.DeleteFunc(roots, yamltext.IsNull); len(roots) > 0 {
		doc.root = roots[0]
		normalizeNode(doc.root)
		doc.indexLines(doc.root, "$")
	}
	return doc, nil
}

// normalizeNode makes node decode as it does in etcd: keys and timestamps are strings, and the last value of a
// duplicate key applies.
func normalizeNode(node *yaml.Node) {
	if node.Tag == "!!timestamp" {
		node.Tag = "!!str"
	}
	if node.Kind == yaml.MappingNode {
		var unique []*yaml.Node
		indexes := map[string]int{}
		for pair := range slices.Chunk(node.Content, 2) {
			if key := pair[0]; key.Kind == yaml.ScalarNode && key.Tag != "!!merge" {
				key.Tag = "!!str"
			}
			if i, isDuplicate := indexes[pair[0].Value]; isDuplicate {
				copy(unique[i:], pair)
			} else {
				indexes[pair[0].Value], unique = len(unique), append(unique, pair...)
			}
		}
		node.Content = unique
	}
	for _, child := range node.Content {
		normalizeNode(child)
	}
}

// indexLines records the line of each key and list item under node, which is at path.
func (d document) indexLines(node *yaml.Node, path string) {
	if len(path) > maxPathSize {
		return
	}
	for i, child := range node.Content {
		childPath, line := fmt.Sprintf("%s[%d]", path, i), child.Line
		switch {
		case node.Kind == yaml.MappingNode && i%2 == 0:
			continue
		case node.Kind == yaml.MappingNode:
			key := node.Content[i-1]
			childPath, line = path+"."+key.Value, key.Line
		case child.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
			line++ // The text of a block starts on the line after its | or >.
		}
		d.lines[childPath] = line
		d.indexLines(child, childPath)
	}
}

func (d document) findPosition(format string, args ...any) Position {
	return Position{d.path, d.lines["$."+fmt.Sprintf(format, args...)]}
}

func (d document) decode(target any) *Error {
	if err := yamltext.Decode(d.root, target); err != nil {
		return d.convertError(err)
	}
	return nil
}

func (d document) convertError(err *yamltext.Error) *Error {
	reason := err.Message
	if strings.Contains(d.text, "\u00a0") {
		reason += "; the file has a no-break space, which YAML does not take for a space"
	}
	return Position{d.path, err.Line}.errorf("not valid as YAML settings: %s", reason)
}

// tlsKeys are the keys of the two TLS sections. The corresponding peer flags have the prefix "peer-".
var (
	tlsSections = map[string]string{"client-transport-security": "", "peer-transport-security": "peer-"}
	tlsKeys     = []string{"cert-file", "key-file", "client-cert-file", "client-key-file", "client-cert-auth", "trusted-ca-file", "auto-tls"}
)

// FindYAMLSection returns the section of etcd's YAML that holds the flag name, where it has no "peer-" prefix. It
// returns "" for most flags.
func FindYAMLSection(name string) string {
	for section, prefix := range tlsSections {
		if key, ok := strings.CutPrefix(name, prefix); ok && slices.Contains(tlsKeys, key) {
			return section
		}
	}
	return ""
}

// joinStrings joins list with commas, as in a flag value. It stops at maxValueSize, since aliases can make a list very
// large.
func joinStrings(list []any) (joined string) {
	for _, item := range list {
		if text, ok := item.(string); ok && len(joined) < maxValueSize {
			joined += "," + text
		}
	}
	return strings.TrimPrefix(joined, ",")
}

// parseEtcdSettings parses the document as etcd's --config-file.
func (d document) parseEtcdSettings(keys map[string]any) (Member, *Error) {
	m := Member{File: d.path, Settings: map[string]Setting{}, Form: YAML, typeErrors: d.findTypeErrors()}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		position := d.findPosition("%s", key)
		prefix, isSection := tlsSections[key]
		section, _ := keys[key].(map[string]any)
		list, isList := keys[key].([]any)
		outer, inner, _ := strings.Cut(key, ".")
		outerPrefix, isDotted := tlsSections[outer]
		switch suggested := suggestFlag(key); {
		case isSection:
			for name, value := range section {
				m.addKey(prefix+name, value, d.findPosition("%s.%s", key, name))
			}
		case FindYAMLSection(key) != "":
			m.Typos = append(m.Typos, Typo{Written: key, Suggested: key, Position: position, Form: YAML})
		case isDotted:
			m.Typos = append(m.Typos, Typo{Written: key, Suggested: outerPrefix + inner, Position: position, Form: YAML})
		case key == "cipher-suites" && isList:
			m.addKey(key, joinStrings(list), position)
		case suggested != "":
			m.Typos = append(m.Typos, Typo{Written: key, Suggested: suggested, Position: position, Form: YAML})
		case (isList || section != nil) && (strings.HasSuffix(key, "-urls") || key == "initial-cluster" || key == "name"):
			return m, position.errorf("etcd takes %s as one string, with commas between the items of a list", key)
		case etcdFlags().Lookup(key) != nil || strings.HasPrefix(key, "experimental-"):
			m.addKey(key, keys[key], position)
		}
	}
	return m, nil
}

func (m *Member) addKey(name string, value any, position Position) {
	switch value.(type) {
	case nil, []any, map[string]any: // No check needs a setting that is not a scalar.
	default:
		text := fmt.Sprint(value)
		// etcd parses YAML 1.1, which has more spellings of true.
		if etcdFlags().Lookup(name) != nil && !hasValueArg(name, "") && slices.Contains([]string{"y", "yes", "on"}, strings.ToLower(text)) {
			text = "true"
		}
		if text != "" {
			m.Settings[name] = Setting{name, text, position, YAML}
		}
	}
}
