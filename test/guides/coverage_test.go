package guides

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// skippedCommands maps a reason to the prefix patterns of the commands that these tests cannot run. docs/lab.md repeats
// the list.
var skippedCommands = map[string][]string{
	"is itself a test, a benchmark or a build": {
		`(\w+=\S+ )*(make|go test|go run -tags lab|go install) `,
	},
	"needs the files of `make dist`, which takes minutes": {`\(cd dist `, `apt install \./dist/`, `skopeo copy `},
	"needs Docker, a kubelet or systemd's journal":        {`docker build `, `kubeadm (init|join) `, `journalctl `},
	"needs a real cloud":                                  {`aws `, `gcloud `, `tofu apply `},
}

// commandCallPattern matches the calls with which the tests reference a documented command.
var commandCallPattern = regexp.MustCompile(`\.(?:runCommand|runWithBackground|retryCommand|waitForFailure|startCommand|execInPod)\((?:\w+, )?"([\w-]+\.md: [^"]+)"`)

func TestGuideCommandsAreRunOrSkippedWithReason(t *testing.T) {
	covered := map[[2]string]bool{}
	sources, _ := filepath.Glob("*_test.go") // the pattern is well formed
	for _, source := range sources {
		text, err := os.ReadFile(source)
		lab.NoError(t, err)
		for _, call := range commandCallPattern.FindAllStringSubmatch(string(text), -1) {
			c := FindCommand(t, call[1])
			covered[[2]string{c.Page, c.Text}] = true
		}
	}
	var uncovered []Command
	for _, page := range ListPages() {
		uncovered = append(uncovered, slices.DeleteFunc(ReadCommands(t, page), func(c Command) bool { return covered[[2]string{c.Page, c.Text}] })...)
	}
	t.Logf("%d commands are run, and %d are not", len(covered), len(uncovered))
	for reason, prefixes := range skippedCommands {
		for _, prefix := range prefixes {
			skipPattern, previousCount := regexp.MustCompile("^"+prefix), len(uncovered)
			if uncovered = slices.DeleteFunc(uncovered, func(c Command) bool { return skipPattern.MatchString(c.Text) }); len(uncovered) == previousCount {
				t.Errorf("no page shows %q, which %s: remove it from skippedCommands", prefix, reason)
			}
		}
	}
	for _, c := range uncovered {
		t.Errorf("%s: no test runs `%s`: add it to a test in test/guides, or to skippedCommands", c.Page, c.Text)
	}
}

// A command in a block of any other language would not be tested.
func TestCodeBlocksDeclareKnownLanguage(t *testing.T) {
	languages := []string{"sh", "console", "text", "yaml", "json", "hcl", "go"}
	for _, page := range ListPages() {
		for _, block := range ReadBlocks(t, page) {
			if !slices.Contains(languages, block.Language) {
				t.Errorf("%s: mark this block as one of %v:\n%s", page, languages, block.Text)
			}
		}
	}
}
