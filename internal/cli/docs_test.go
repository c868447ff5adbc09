package cli

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"

	"github.com/urfave/cli/v3"
)

var update = flag.Bool("update", false, "rewrite generated files instead of comparing with them")

const configurationPage = "../../docs/configuration.md"

func TestConfigurationPageMatchesFlags(t *testing.T) {
	page := struct {
		MaxKiB   int
		Commands []commandDoc
	}{MaxKiB: maxConfigSize >> 10, Commands: describeCommands("quorate", newCommands())}
	var want strings.Builder
	if err := template.Must(template.ParseFiles("testdata/configuration.md.tmpl")).Execute(&want, page); err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(configurationPage, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(configurationPage)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ReplaceAll(string(got), "\r\n", "\n") != want.String() {
		t.Error("docs/configuration.md does not match the flags: run `make docs`")
	}
}

type commandDoc struct {
	Line, Summary string
	Flags         []flagDoc
}

type flagDoc struct{ Flag, Variable, Default, Meaning string }

func describeCommands(parent string, commands []*cli.Command) []commandDoc {
	var docs []commandDoc
	for _, cmd := range commands {
		if cmd.Hidden {
			continue
		}
		name := parent + " " + cmd.Name
		doc := commandDoc{Line: formatCode(strings.TrimSpace(name + " " + cmd.ArgsUsage)), Summary: capitalizeSentence(cmd.Usage) + "."}
		for _, f := range cmd.VisibleFlags() {
			doc.Flags = append(doc.Flags, describeFlag(f))
		}
		docs = append(append(docs, doc), describeCommands(name, cmd.Commands)...)
	}
	return docs
}

var placeholder = regexp.MustCompile("`([^`]*)`")

func describeFlag(f cli.Flag) flagDoc {
	docFlag := f.(cli.DocGenerationFlag)
	syntax := "--" + flagName(f)
	for _, alias := range f.Names()[1:] {
		syntax += ", " + strings.Repeat("-", min(len(alias), 2)) + alias
	}
	if m := placeholder.FindStringSubmatch(docFlag.GetUsage()); m != nil && docFlag.TakesValue() {
		syntax += " " + m[1]
	}
	doc := flagDoc{Flag: formatCode(syntax), Meaning: strings.ReplaceAll(capitalizeSentence(docFlag.GetUsage()), "|", `\|`)}
	if !slices.Contains(commandLineOnly, flagName(f)) {
		doc.Variable = formatCode(formatVariableName(flagName(f)))
	}
	switch {
	case f.(cli.RequiredFlag).IsRequired():
		doc.Default = "required"
	case docFlag.GetDefaultText() != "":
		doc.Default = docFlag.GetDefaultText()
	case f.Get() != nil && !reflect.ValueOf(f.Get()).IsZero():
		doc.Default = formatCode(fmt.Sprint(f.Get()))
	}
	return doc
}

func formatCode(text string) string { return "`" + strings.ReplaceAll(text, "|", `\|`) + "`" }

func capitalizeSentence(text string) string {
	if text == "" || strings.HasPrefix(text, "etcd") {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}
