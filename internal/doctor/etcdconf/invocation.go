package etcdconf

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// These limits bound the expansion of variables and scripts that refer to each other.
const (
	maxValueSize = 16 << 10
	maxExpanded  = 4 * maxFileSize
	maxArguments = 500
)

// word is an argument or a variable's value, after expansion.
type word struct {
	text     string
	position Position
}

// invocation is the arguments and environment that etcd would start with. Every format except etcd's YAML is converted
// to it.
type invocation struct {
	env map[string]word
	// unexported are the shell variables that etcd does not inherit.
	unexported map[string]bool
	// args are the arguments after the program name.
	args           []word
	started        bool
	unreadSource   string
	mounts         map[string]string
	shellOnlyLines []Position
	minor          int
	// expanded is the total size in bytes of all variable expansions.
	expanded int
}

func newInvocation() *invocation {
	return &invocation{env: map[string]word{}, unexported: map[string]bool{}}
}

func (l *invocation) lookupVariable(name string) string {
	value, isSet := l.env[name]
	if l.expanded += len(value.text); !isSet || l.expanded > maxExpanded {
		return unknownValue
	}
	return value.text
}

func (l *invocation) setVariable(name string, value word) *Error {
	if len(value.text) > maxValueSize {
		return value.position.errorf("the value is longer than %d KiB, the limit", maxValueSize>>10)
	}
	l.env[name] = value
	return nil
}

// splitVariable returns the words of an unquoted variable that is an entire argument, such as $DAEMON_ARGS.
func (l *invocation) splitVariable(name string) []word {
	if _, isSet := l.env[name]; !isSet {
		return nil
	}
	var words []word
	for text := range strings.FieldsSeq(l.lookupVariable(name)) {
		words = append(words, word{strings.Trim(text, `"'`), l.env[name].position})
	}
	return words
}

var (
	etcdProgram  = regexp.MustCompile(`^etcd([-:@][\w.:@-]*)?$`)
	shellProgram = regexp.MustCompile(`^(ba|da|a)?sh$`)
	scriptFlag   = regexp.MustCompile(`^-[a-z]*c$`)
)

// parseCommand extracts etcd's arguments from a command that starts it, directly or through a shell or a wrapper. It
// ignores any other command.
func (l *invocation) parseCommand(command []word) *Error {
	isEtcd := func(i int) bool { return i < len(command) && etcdProgram.MatchString(path.Base(command[i].text)) }
	for i, w := range command {
		if i > 0 && shellProgram.MatchString(path.Base(command[0].text)) && scriptFlag.MatchString(command[i-1].text) {
			return l.readShell(w.text, w.position, true)
		}
		// A container image name is often followed by the program name.
		if !isEtcd(i) || isEtcd(i+1) || i > 0 && isFlagWithoutValue(command[i-1].text) {
			continue
		}
		if i > 0 && command[0].text != "exec" {
			// If no flag follows, this is more likely etcd's user or directory, as in chown or cd.
			if i+1 == len(command) || !strings.HasPrefix(command[i+1].text, "-") {
				continue
			}
			l.unreadSource, l.mounts = command[0].text, map[string]string{}
		}
		l.args, l.started = command[i+1:], true
		break
	}
	return nil
}

func isFlagWithoutValue(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") && arg != "--rm"
}

// buildMember converts the invocation to a Member, applying etcd's rules for flags and variables.
func (l *invocation) buildMember(file string) (Member, *Error) {
	m := Member{File: file, Settings: map[string]Setting{}, UnreadSource: l.unreadSource, ShellOnlyLines: l.shellOnlyLines, Minor: l.minor, mounts: l.mounts}
	if len(l.args) == 0 {
		m.Form = Variable
	}
	if l.expanded > maxExpanded {
		return m, Position{File: file}.errorf("its variables expand to more than %d KiB, the limit", maxExpanded>>10)
	} else if len(l.args) > maxArguments {
		return m, l.args[0].position.errorf("etcd has more than %d arguments, the limit", maxArguments)
	}
	if err := m.addFlags(l.args); err != nil {
		return m, err
	}
	for _, variable := range slices.Sorted(maps.Keys(l.env)) {
		value := l.env[variable]
		rest, hasPrefix := strings.CutPrefix(variable, "ETCD_")
		name := strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
		switch suggested := suggestFlag(name); {
		case !hasPrefix || l.started && l.unexported[variable]:
		case suggested != "":
			m.Typos = append(m.Typos, Typo{Written: variable, Suggested: FormatEnvName(suggested), Position: value.position, Form: Variable})
		case variable != FormatEnvName(name):
			m.Typos = append(m.Typos, Typo{Written: variable, Suggested: FormatEnvName(name), Position: value.position, Form: Variable})
		case m.Has(name):
			m.Shadowed = append(m.Shadowed, Setting{name, value.text, value.position, Variable})
		case value.text != "" && (etcdFlags().Lookup(name) != nil || strings.HasPrefix(name, "experimental-")):
			m.Settings[name] = Setting{name, value.text, value.position, Variable}
		}
	}
	return m, nil
}

// addFlags adds the settings in args to m. Its errors never include an unexpected argument, since that may be part of a
// password.
func (m *Member) addFlags(args []word) *Error {
	previous := "etcd"
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg.text, "-"), "=")
		switch {
		case strings.Contains(name, unknownValue):
			m.UnreadSource = arg.position.String()
			continue
		case arg.text == "true" || arg.text == "false":
			return arg.position.errorf("etcd refuses the word after %s: write %[1]s=%s", previous, arg.text)
		case !strings.HasPrefix(arg.text, "-"):
			return arg.position.errorf("etcd refuses the word after %s: write each setting as --name=value, with no space in the value", previous)
		case strings.ContainsAny(name, " \t"):
			return arg.position.errorf("etcd refuses %s and its value as one argument: write it as --name=value", strings.Fields(arg.text)[0])
		case hasValue:
		case i+1 < len(args) && hasValueArg(name, args[i+1].text):
			i++
			value = args[i].text
		case hasValueArg(name, "-"):
			return arg.position.errorf("--%s has no value", name)
		default:
			value = "true"
		}
		previous = "--" + name
		if suggested := suggestFlag(name); suggested != "" {
			m.Typos = append(m.Typos, Typo{Written: "--" + name, Suggested: "--" + suggested, Position: arg.position, Form: Flag})
		} else {
			m.Settings[name] = Setting{name, value, arg.position, Flag}
		}
	}
	return nil
}
