package kubeadm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/yamltext"
)

func parseDocuments(text string) ([]*yaml.Node, error) {
	documents, err := yamltext.ParseDocuments(text)
	if err != nil {
		return nil, fmt.Errorf("it is not valid YAML: %w", err)
	}
	return documents, nil
}

// lookupNode returns the value of key in mapping, or nil. For a duplicate key it returns the last value, as kubeadm
// does.
func lookupNode(mapping *yaml.Node, key string) (value *yaml.Node) {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			value = mapping.Content[i+1]
		}
	}
	return value
}

func lookupText(mapping *yaml.Node, key string) string {
	value := lookupNode(mapping, key)
	if value != nil && value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	if value == nil || value.Tag == "!!null" {
		return ""
	}
	return value.Value
}

// edit replaces source text at a node. Serializing the parsed file instead would also change its quoting, spacing and
// comments.
type edit struct {
	node *yaml.Node
	// oldText must start at the position of node, and is replaced with newText.
	oldText, newText string
}

func replaceScalar(scalar *yaml.Node, value string) edit {
	quote := map[yaml.Style]string{yaml.DoubleQuotedStyle: `"`, yaml.SingleQuotedStyle: "'"}[scalar.Style]
	newText := quote + value + quote
	if quote == "" && strings.Contains(value, "[") {
		newText = strconv.Quote(value) // A bracket would end a list in flow style.
	}
	return edit{scalar, quote + scalar.Value + quote, newText}
}

// newFailingEdit returns an edit that applyEdits always rejects, since no line contains two line breaks.
func newFailingEdit(node *yaml.Node) edit { return edit{node: node, oldText: "\n\n"} }

// addToList returns the edits that make the list at the path keys contain item. The inserted text is JSON, which is
// valid in both block and flow style.
func addToList(node *yaml.Node, keys []string, item string) []edit {
	for len(keys) > 0 && lookupNode(node, keys[0]) != nil {
		node, keys = lookupNode(node, keys[0]), keys[1:]
	}
	entry, brackets := strconv.Quote(item), "[]"
	for _, key := range slices.Backward(keys) {
		entry, brackets = fmt.Sprintf("%q: %c%s%c", key, brackets[0], entry, brackets[1]), "{}"
	}
	// kubeadm allows no other item in a list that contains "all".
	coversItem := func(n *yaml.Node) bool { return strings.EqualFold(n.Value, item) || strings.EqualFold(n.Value, "all") }
	indent := "\n" + strings.Repeat(" ", node.Column-1)
	switch openBracket := brackets[:1]; {
	case lookupNode(node, "<<") != nil:
		return []edit{newFailingEdit(node)}
	case len(keys) == 0 && slices.ContainsFunc(node.Content, coversItem):
		return nil
	case node.Tag == "!!null":
		return []edit{{node, node.Value, " " + openBracket + entry + brackets[1:]}}
	case node.Style == yaml.FlowStyle && len(node.Content) == 0:
		return []edit{{node, openBracket, openBracket + entry}}
	case node.Style == yaml.FlowStyle:
		return []edit{{node, openBracket, openBracket + entry + ", "}}
	case len(keys) == 0:
		return []edit{{node, "-", "- " + item + indent + "-"}}
	case node.Kind != yaml.MappingNode:
		return []edit{newFailingEdit(node)}
	}
	entry = strings.ReplaceAll(entry, `"`, "")
	if kind := lookupNode(node, "kind"); kind != nil {
		// Insert after kind, so that the document still starts with its type.
		identityEdit := replaceScalar(kind, kind.Value)
		return []edit{{kind, identityEdit.oldText, identityEdit.newText + indent + entry}}
	}
	return []edit{{node, "", entry + indent}}
}

// yamlLine matches one line and its terminator, using the YAML parser's definition of a line break.
var yamlLine = regexp.MustCompile("[^\n\u0085\u2028\u2029]*(?s:.|$)")

// applyEdits applies edits to text. It fails if a node's source text differs from its value, or if an alias may refer
// to the node.
func applyEdits(text string, edits []edit) (string, error) {
	lines := yamlLine.FindAllString(text, -1)
	slices.SortFunc(edits, func(a, b edit) int {
		return cmp.Or(cmp.Compare(b.node.Line, a.node.Line), cmp.Compare(b.node.Column, a.node.Column))
	})
	for _, e := range edits {
		line := []rune(lines[min(e.node.Line, len(lines))-1])
		start := min(e.node.Column-1, len(line))
		rest, found := strings.CutPrefix(string(line[start:]), e.oldText)
		if !found || e.node.Anchor != "" || e.node.Style&yaml.TaggedStyle != 0 || e.node.Line > len(lines) {
			return "", fmt.Errorf("line %d cannot be changed safely", e.node.Line)
		}
		lines[e.node.Line-1] = string(line[:start]) + e.newText + rest
	}
	text = strings.Join(lines, "")
	if _, err := parseDocuments(text); err != nil {
		return "", fmt.Errorf("with the change, %w", err)
	}
	return text, nil
}
