// Package sanitize makes untrusted text, such as a member's name or a server's error, safe to print: the result cannot
// move the cursor, change colors or reorder the surrounding text.
package sanitize

import (
	"strconv"
	"strings"
	"unicode"
)

// Line replaces every non-graphic character in text with a Go escape, including line breaks and tabs, so that the text
// stays inside one table cell. Invalid bytes become U+FFFD.
func Line(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Lines is like Line, but preserves newlines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}
