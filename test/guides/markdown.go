// Package guides parses the code blocks of the README and of docs/. Its tests run their commands on lab machines.
package guides

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/test/lab"
)

// Block is a fenced code block, without the indentation of any enclosing list.
type Block struct {
	Language, Text string
	// After is the paragraph or table that follows it.
	After string
}

// Command is one command of a shell block, without its comment.
type Command struct {
	Page, Text string
	// Output is the lines that a console block shows after it.
	Output []string
}

var (
	fencedBlockPattern  = regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")
	shellCommentPattern = regexp.MustCompile(`(^|\s+)#.*`)
)

// RepositoryRoot returns the root directory of the checkout.
func RepositoryRoot() string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "../..")
}

// ListPages lists the README and the files in docs/, by their base names.
func ListPages() []string {
	paths, _ := filepath.Glob(filepath.Join(RepositoryRoot(), "docs/*.md")) // the pattern is well formed
	pages := []string{"README.md"}
	for _, path := range paths {
		pages = append(pages, filepath.Base(path))
	}
	return pages
}

// ReadBlocks returns the fenced code blocks of page.
func ReadBlocks(t lab.TB, page string) []Block {
	t.Helper()
	if page != "README.md" {
		page = "docs/" + page
	}
	content, err := os.ReadFile(filepath.Join(RepositoryRoot(), page))
	lab.NoError(t, err)
	text := strings.ReplaceAll(string(content), "\r", "")
	var blocks []Block
	for _, offsets := range fencedBlockPattern.FindAllStringSubmatchIndex(text, -1) {
		indent, language, body := text[offsets[2]:offsets[3]], text[offsets[4]:offsets[5]], text[offsets[6]:offsets[7]]
		after, _, _ := strings.Cut(strings.TrimSpace(text[offsets[1]:]), "\n\n")
		blocks = append(blocks, Block{language, strings.ReplaceAll("\n"+body, "\n"+indent, "\n")[1:], after})
	}
	return blocks
}

// FindBlockText returns the text of the only block in page that contains substring.
func FindBlockText(t lab.TB, page, substring string) string {
	t.Helper()
	blocks := slices.DeleteFunc(ReadBlocks(t, page), func(b Block) bool { return !strings.Contains(b.Text, substring) })
	if len(blocks) != 1 {
		t.Fatalf("%s has %d blocks with %q", page, len(blocks), substring)
	}
	return blocks[0].Text
}

// ReadCommands returns the commands in the sh and console blocks of page.
func ReadCommands(t lab.TB, page string) []Command {
	t.Helper()
	var commands []Command
	for _, block := range ReadBlocks(t, page) {
		if block.Language != "sh" && block.Language != "console" {
			continue
		}
		for line := range strings.SplitSeq(strings.ReplaceAll(block.Text, "\\\n", ""), "\n") {
			text, hasPrompt := strings.CutPrefix(line, "$ ")
			if block.Language == "console" && !hasPrompt {
				last := &commands[len(commands)-1]
				last.Output = append(last.Output, line)
			} else if text = shellCommentPattern.ReplaceAllString(text, ""); text != "" {
				commands = append(commands, Command{Page: page, Text: text})
			}
		}
	}
	return commands
}

// FindCommand returns the command that reference identifies. reference has the form "PAGE: TEXT", where TEXT is a whole
// command or a substring of exactly one command in PAGE.
func FindCommand(t lab.TB, reference string) Command {
	t.Helper()
	page, substring, _ := strings.Cut(reference, ": ")
	commands := ReadCommands(t, page)
	if i := slices.IndexFunc(commands, func(c Command) bool { return c.Text == substring }); i >= 0 {
		return commands[i]
	}
	commands = slices.DeleteFunc(commands, func(c Command) bool { return !strings.Contains(c.Text, substring) })
	if len(commands) != 1 {
		t.Fatalf("%s has %d commands with %q", page, len(commands), substring)
	}
	return commands[0]
}
