package etcdconf

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/textfile"
)

// maxFileSize is several times the size of the sample files that document every setting.
const maxFileSize = 64 << 10

// source is a file's path and text, with Unix line endings.
type source struct{ path, text string }

func loadFile(path string) (source, *Error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return source{}, Position{File: path}.errorf("%v", err)
	}
	return source{path, text}, nil
}

// isScriptWithCRLF reports whether the file is a script with CRLF line endings. It reads the raw bytes, as a shell
// does.
func (s source) isScriptWithCRLF() bool {
	if info, err := os.Stat(s.path); err != nil || !info.Mode().IsRegular() || !strings.HasPrefix(s.text, "#!") {
		return false
	}
	saved, _ := os.ReadFile(s.path) // The file was just read, and is within maxFileSize.
	return bytes.Contains(saved, []byte("\r\n"))
}

var (
	unitSection = regexp.MustCompile(`(?m)^[ \t]*\[(Unit|Service|Install)\][ \t]*$`)
	yamlKey     = regexp.MustCompile(`(?m)\A\s*\{|^[ \t]*["']?[\w-]+["']?[ \t]*:(\s|$)`)
)

// reader holds all input files, since one may refer to another.
type reader struct {
	files []source
	// referenceCounts counts the members that refer to each file.
	referenceCounts map[string]int
	// shared holds the reference counts of the first pass. A local file that several members refer to belongs to this
	// machine, and the other machines may have different contents at that path.
	shared map[string]int
}

// Read returns one member for each of paths. A unit's drop-ins, environment files and --config-file belong to its
// member, and are looked up first in paths and then on this machine.
func Read(paths []string) ([]Member, []*Error) {
	var (
		r          reader
		unreadable []*Error
	)
	for _, path := range paths {
		file, err := loadFile(filepath.Clean(path))
		if err != nil {
			unreadable = append(unreadable, err)
		} else if !slices.Contains(r.files, file) {
			r.files = append(r.files, file)
		}
	}
	// The first pass only counts the references between files.
	r.referenceCounts = map[string]int{}
	r.readAll()
	r.shared = maps.Clone(r.referenceCounts)
	members, failures := r.readAll()
	return members, append(unreadable, failures...)
}

func (r *reader) readAll() (members []Member, failures []*Error) {
	units := map[string]bool{}
	for _, file := range r.files {
		if r.shared[file.path] > 0 || units[r.findUnitPath(file)] {
			continue
		}
		units[r.findUnitPath(file)] = true
		m, err := r.readMember(file)
		if err == nil && len(m.Settings)+len(m.Typos) == 0 && m.UnreadSource == "" {
			err = Position{File: file.path}.errorf("no etcd settings found: give etcd's YAML, an environment file, a systemd unit or a Pod manifest")
		}
		if err != nil {
			failures = append(failures, err)
		} else {
			m.CRLF = file.isScriptWithCRLF()
			members = append(members, m)
		}
	}
	return members, failures
}

func (r *reader) readMember(file source) (Member, *Error) {
	var (
		l   *invocation
		err *Error
	)
	switch {
	case unitSection.MatchString(file.text):
		l, err = r.readUnit(r.findUnitPath(file))
	case yamlKey.MatchString(file.text) && !strings.HasPrefix(file.text, "#!"):
		return r.readYAML(file, true)
	default:
		l = newInvocation()
		err = l.readEnvironmentFile(file.text, file.path)
	}
	if err != nil {
		return Member{}, err
	}
	return r.resolveMember(l, file)
}

func (r *reader) readYAML(file source, allowPod bool) (Member, *Error) {
	doc, err := parseYAML(file)
	if err != nil {
		return Member{}, err
	}
	var keys map[string]any
	if err := doc.decode(&keys); err != nil {
		return Member{}, err
	}
	switch kind := keys["kind"]; {
	case kind == nil:
		return doc.parseEtcdSettings(keys)
	case kind != "Pod" || !allowPod:
		return Member{}, doc.findPosition("kind").errorf("of Kubernetes objects only kind Pod can be read, as in /etc/kubernetes/manifests/etcd.yaml")
	}
	l, err := doc.parsePodInvocation()
	if err != nil {
		return Member{}, err
	}
	return r.resolveMember(l, file)
}

// resolveMember converts l to a Member, reading its --config-file if it has one.
func (r *reader) resolveMember(l *invocation, file source) (Member, *Error) {
	m, err := l.buildMember(file.path)
	if err != nil {
		return m, err
	}
	reference, refers := m.Settings[configFileFlag]
	if !refers {
		if !l.started && !m.Has("name") && len(m.Settings) > 0 {
			// The unit that uses this file may set the name, as Debian's does.
			m.Settings["name"] = Setting{"name", unknownValue, Position{File: file.path}, Variable}
		}
		return m, nil
	}
	config, err := r.resolveReference(word{cmp.Or(m.ResolveHostPath(configFileFlag), reference.Value), reference.Position})
	fromFile := Member{File: file.path, UnreadSource: reference.Value, Form: YAML}
	if config.path != "" {
		fromFile, err = r.readYAML(config, false)
	}
	fromFile.mounts, fromFile.ShellOnlyLines = m.mounts, m.ShellOnlyLines
	for _, name := range slices.Sorted(maps.Keys(m.Settings)) {
		if s := m.Settings[name]; name != configFileFlag && s.IsKnown() && s.Value != fromFile.Settings[name].Value {
			fromFile.Overridden = append(fromFile.Overridden, s)
		}
	}
	return fromFile, err
}

// resolveReference finds the file that reference names, first among the input files, which may have been copied into
// one directory, and then on this machine. It returns the zero source if there is none.
func (r *reader) resolveReference(reference word) (source, *Error) {
	siblingPath := filepath.Join(filepath.Dir(reference.position.File), filepath.Base(reference.text))
	for _, file := range r.files {
		if absolute, _ := filepath.Abs(file.path); file.path == siblingPath || absolute == reference.text {
			r.referenceCounts[file.path]++
			return file, nil
		}
	}
	r.referenceCounts[reference.text]++
	// Reading a pipe or a terminal would block.
	if info, err := os.Stat(reference.text); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() || r.shared[reference.text] > 1 {
		return source{}, nil
	}
	return loadFile(reference.text)
}

// findUnitPath returns the path of the unit if file is a drop-in, and otherwise file.path. A unit under /lib has its
// drop-ins under /etc, so the directories need not match.
func (r *reader) findUnitPath(file source) string {
	unit, isDropIn := strings.CutSuffix(filepath.Dir(file.path), ".service.d")
	if !isDropIn || !unitSection.MatchString(file.text) {
		return file.path
	}
	unit += ".service"
	var sameName []string
	for _, other := range r.files {
		dir := filepath.Dir(other.path)
		if filepath.Base(dir) == filepath.Base(unit)+".d" && dir != unit+".d" {
			return unit // These are drop-ins of several machines, which only the directory distinguishes.
		}
		if filepath.Base(other.path) == filepath.Base(unit) {
			sameName = append(sameName, other.path)
		}
	}
	if len(sameName) == 1 {
		return sameName[0]
	}
	return unit
}

func (r *reader) readUnit(unit string) (*invocation, *Error) {
	parts := map[string]source{} // Keyed by file name, which determines the order. The unit itself has the key "".
	dropIns, _ := os.ReadDir(unit + ".d")
	for _, entry := range dropIns {
		if filepath.Ext(entry.Name()) == ".conf" {
			file, err := loadFile(filepath.Join(unit+".d", entry.Name()))
			if err != nil {
				return nil, err
			}
			parts[entry.Name()] = file
		}
	}
	for _, file := range r.files {
		if file.path == unit {
			parts[""] = file
		} else if r.findUnitPath(file) == unit {
			parts[filepath.Base(file.path)] = file
		}
	}
	s := service{}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if err := s.addFile(parts[name].text, parts[name].path, filepath.Base(unit)); err != nil {
			return nil, err
		}
	}
	return s.buildInvocation(r.resolveReference)
}
