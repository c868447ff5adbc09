// Package etcdconf reads an etcd member's settings from the commonly used file formats: etcd's own YAML, environment
// files, systemd units with their drop-ins, and static Pod manifests.
package etcdconf

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// unknownValue is a placeholder for the part of a value that only the member's machine can expand, such as %H or
// $(hostname).
const unknownValue = "\uFFFC"

// Position is a line of a file. Line is zero for the entire file.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Error is a failure to read or parse a file, with its position and reason.
type Error struct {
	Position Position
	Reason   string
}

func (e *Error) Error() string { return e.Position.String() + ": " + e.Reason }

func (p Position) errorf(format string, args ...any) *Error {
	return &Error{Position: p, Reason: fmt.Sprintf(format, args...)}
}

// Setting is one etcd setting. Name is the flag name, regardless of Form.
type Setting struct {
	Name, Value string
	Position    Position
	Form        Form
}

// Form is the syntax of a setting.
type Form int

// The forms that etcd accepts.
const (
	Flag Form = iota
	Variable
	YAML
)

// IsKnown reports whether the value can be determined from the files alone.
func (s Setting) IsKnown() bool { return !strings.Contains(s.Value, unknownValue) }

// Typo is a setting name that etcd does not recognize and that is close to a valid one.
type Typo struct {
	Written, Suggested string
	Position           Position
	// If Form is Flag, etcd fails to start. Otherwise it ignores the setting.
	Form Form
}

// Member is the configuration that one etcd process would start with.
type Member struct {
	File     string
	Settings map[string]Setting
	Typos    []Typo
	// Shadowed are variables for which there is also a flag. etcd refuses to start with them.
	Shadowed []Setting
	// Overridden are flags and variables that etcd ignores because it has a --config-file.
	Overridden []Setting
	// ShellOnlyLines are lines of an EnvironmentFile with shell syntax that systemd interprets differently.
	ShellOnlyLines []Position
	// UnreadSource, if not empty, names a source of further settings that could not be read.
	UnreadSource string
	// Form is the syntax in which a new setting would be written.
	Form Form
	// Minor is the minor version of etcd 3 in a Pod's image tag, or zero.
	Minor int
	// CRLF is true for a script with Windows line endings.
	CRLF bool

	typeErrors []RejectedValue
	// mounts maps container directories to host directories. It is nil outside a container.
	mounts map[string]string
}

// Get returns the setting name, or etcd's default if it is not set. It returns false if the value is unknown.
func (m Member) Get(name string) (Setting, bool) {
	if s, set := m.Settings[name]; set {
		return s, s.IsKnown()
	}
	return Setting{Name: name, Value: lookupDefault(name), Position: Position{File: m.File}, Form: m.Form}, m.UnreadSource == ""
}

// Has reports whether the files contain the setting name.
func (m Member) Has(name string) bool {
	_, set := m.Settings[name]
	return set
}

// IsUnset reports whether the setting name is known to be absent.
func (m Member) IsUnset(name string) bool { return !m.Has(name) && m.UnreadSource == "" }

// IsEnabled reports whether the boolean setting name is known to be true.
func (m Member) IsEnabled(name string) bool {
	on, _ := strconv.ParseBool(m.Settings[name].Value)
	return on
}

// ResolveHostPath returns the path on the member's machine of the file or directory in the setting name, or "" if it is
// unknown.
func (m Member) ResolveHostPath(name string) string {
	s, known := m.Get(name)
	if !known || !filepath.IsAbs(s.Value) {
		return ""
	}
	if m.mounts == nil {
		return s.Value
	}
	for dir := filepath.Clean(s.Value); dir != "/"; dir = filepath.Dir(dir) {
		if host, mounted := m.mounts[dir]; mounted {
			return filepath.Join(host, strings.TrimPrefix(filepath.Clean(s.Value), dir))
		}
	}
	return ""
}
