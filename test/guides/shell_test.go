//go:build lab

package guides

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quorate-io/quorate/test/lab"
)

// substitutions are the replacements applied on every page, for commands that would link a program on each call, or
// need sudo or user input. A caller adds its own pairs for placeholders such as NAME.
var substitutions = []string{
	"go run ./cmd/quorate", "quorate",
	"go tool etcdctl", "etcdctl",
	"sudo -u quorate", "setpriv --reuid quorate --regid quorate --clear-groups",
	"editor", "cp config.yaml",
}

// volatileOutputPattern matches the parts of documented output that differ between runs.
var volatileOutputPattern = regexp.MustCompile(strings.Join([]string{
	`\d\d:\d\d:\d\d`, `\b[0-9a-f]{12,16}\b`, `\b(\d+[hms])+\b`, `\d+ KiB`, `entry \d+ of term \d+`, `\betcd-\d\b`, `\b(leader|follower) +\d+`,
}, "|"))

// checkOutput returns an error for the first line of expected that output does not contain.
func checkOutput(expected []string, output string) error {
	normalize := func(line string) string {
		return strings.Join(strings.Fields(volatileOutputPattern.ReplaceAllString(line, "*")), " ")
	}
	lines := strings.Split(output, "\n")
	for _, line := range expected {
		if !slices.ContainsFunc(lines, func(got string) bool { return normalize(got) == normalize(line) }) {
			return fmt.Errorf("the page shows %q, and the output is:\n%s", line, output)
		}
	}
	return nil
}

// expandCommand returns the shell text of c with replacements applied, and the file that keeps exported variables
// between the commands of its page.
func (m *machine) expandCommand(c Command, replacements []string) (envFile, text string) {
	return m.Path(".variables-" + c.Page), strings.NewReplacer(slices.Concat(replacements, substitutions)...).Replace(c.Text)
}

// runInTerminal runs c in a pseudoterminal that answers yes to the confirmation prompt, and checks for exit status
// code.
func (m *machine) runInTerminal(c Command, code int, replacements []string) (string, error) {
	envFile, text := m.expandCommand(c, replacements)
	master, terminal := m.openTerminal()
	defer master.Close()
	_, err := master.WriteString("y\n")
	lab.NoError(m.t, err)
	result := m.Run("bash", "-o", "pipefail", "-c", `touch "$0"; . "$0"; { `+text+"\n"+`} <"$1" 2>&1 && export -p >"$0"`, envFile, terminal)
	if result.Code != code {
		return "", fmt.Errorf("%s: `%s` on %s: %v", c.Page, text, m.Name, result)
	}
	return result.Stdout, checkOutput(c.Output, result.Stdout)
}

func (m *machine) openTerminal() (master *os.File, path string) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	lab.NoError(m.t, err)
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	lab.NoError(m.t, errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)))
	return master, fmt.Sprint("/dev/pts/", number)
}

// runCommand runs a documented command once. It must succeed and print each line that the page shows.
func (m *machine) runCommand(reference string, replacements ...string) string {
	m.t.Helper()
	output, err := m.runInTerminal(FindCommand(m.t, reference), 0, replacements)
	lab.NoError(m.t, err)
	return output
}

// retryCommand is like runCommand, but retries until the command succeeds, as a reader would until the cluster is
// ready.
func (m *machine) retryCommand(reference string, replacements ...string) (output string) {
	m.t.Helper()
	lab.WaitUntil(m.t, reference, func() (err error) {
		output, err = m.runInTerminal(FindCommand(m.t, reference), 0, replacements)
		return err
	})
	return output
}

// waitForFailure retries a documented command until it exits with status 1 and prints substring.
func (m *machine) waitForFailure(reference, substring string) {
	m.t.Helper()
	lab.WaitUntil(m.t, reference, func() error {
		output, err := m.runInTerminal(FindCommand(m.t, reference), 1, nil)
		if err == nil && !strings.Contains(output, substring) {
			err = fmt.Errorf("%q is not in:\n%s", substring, output)
		}
		return err
	})
}

// runWithBackground is like runCommand, for a command whose documented output comes from the process background. That
// process is suspended while the command runs, so that it observes the command's whole effect even on an overloaded
// machine.
func (m *machine) runWithBackground(background *lab.Process, reference string) {
	m.t.Helper()
	c := FindCommand(m.t, reference)
	background.Signal(unix.SIGSTOP)
	_, err := m.runInTerminal(Command{Page: c.Page, Text: c.Text}, 0, nil)
	lab.NoError(m.t, err)
	background.Signal(unix.SIGCONT)
	lab.WaitUntil(m.t, reference, func() error { return checkOutput(c.Output, background.Output()) })
}

// startCommand starts a long-running documented command, and waits for the lines that the page shows.
func (m *machine) startCommand(reference string, replacements ...string) *lab.Process {
	m.t.Helper()
	c := FindCommand(m.t, reference)
	envFile, text := m.expandCommand(c, replacements)
	p := m.Start(c.Page, "bash", "-c", `touch "$0"; . "$0"; exec `+strings.TrimSuffix(text, "&"), envFile)
	lab.WaitUntil(m.t, reference, func() error { return checkOutput(c.Output, p.Output()) })
	return p
}

// runScript runs a script that the test supplies, for a step that a page describes in prose.
func (m *machine) runScript(script string, args ...string) string {
	m.t.Helper()
	return m.MustRun(append([]string{"bash", "-ec", script, "bash"}, args...)...)
}

// retryScript runs script repeatedly until it succeeds.
func (m *machine) retryScript(script string) {
	m.t.Helper()
	lab.WaitUntil(m.t, script, func() error { return m.Run("bash", "-ec", script).Err() })
}
