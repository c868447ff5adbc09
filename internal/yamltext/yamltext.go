// Package yamltext parses YAML into nodes that keep their positions, and reports the line of each error.
package yamltext

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Error is a syntax error or a type error.
type Error struct {
	// Line starts at 1, and is 0 if it is unknown.
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// ParseDocuments returns the root node of each document in text. The root of an empty document is null.
func ParseDocuments(text string) ([]*yaml.Node, *Error) {
	roots, err := decodeDocuments(text)
	if err != nil {
		return nil, &Error{Line: findErrorLine(text), Message: convertError(err).Message}
	}
	return roots, nil
}

func decodeDocuments(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content[0])
	}
}

// findErrorLine returns the number of leading lines of text that reproduce its syntax error. The parser's own line
// number is often that of the enclosing block, is off by one, or is missing.
func findErrorLine(text string) int {
	lines := slices.Collect(strings.Lines(text))
	formatError := func(lineCount int) string {
		// For a block that starts on the first line, the parser reports the current line, which depends on lineCount.
		_, err := decodeDocuments("\n" + strings.Join(lines[:lineCount], ""))
		return fmt.Sprint(err)
	}
	fullError := formatError(len(lines))
	return sort.Search(len(lines), func(lineCount int) bool { return formatError(lineCount) == fullError })
}

// Decode stores the value of node in target, and returns the first error.
func Decode(node *yaml.Node, target any) *Error {
	if err := node.Decode(target); err != nil {
		return convertError(err)
	}
	return nil
}

var errorPrefix = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)

func convertError(err error) *Error {
	text := err.Error()
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		text = typeErr.Errors[0]
	}
	prefix := errorPrefix.FindStringSubmatch(text)
	line, _ := strconv.Atoi(prefix[1]) // 0 if the prefix has no line number
	return &Error{Line: line, Message: text[len(prefix[0]):]}
}

// IsNull reports whether node is null or empty.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
