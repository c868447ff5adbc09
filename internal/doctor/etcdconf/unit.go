package etcdconf

import (
	"regexp"
	"strings"

	"github.com/kballard/go-shellquote"
)

// directive is one logical line of a unit's [Service] section.
type directive struct {
	key, value string
	position   Position
	// breaks are the offsets in value at which each continuation line starts.
	breaks []int
}

// parseUnit parses text according to systemd.syntax(7). go-systemd's parser keeps no line numbers, and treats a comment
// between continued lines as part of the value.
func parseUnit(text, file string) ([]directive, *Error) {
	var (
		directives []directive
		current    directive
		section    string
		continued  bool
	)
	for i, line := range strings.Split(text+"\n", "\n") {
		line = strings.TrimSpace(line)
		if continued {
			current.breaks = append(current.breaks, len(current.value))
		}
		switch {
		case strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";"):
			continue
		case continued:
		case line == "":
			continue
		case strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]"):
			section = line
			continue
		default:
			key, value, ok := strings.Cut(line, "=")
			current = directive{key: strings.TrimSpace(key), position: Position{file, i + 1}}
			if !ok || strings.HasPrefix(line, "-") {
				return nil, current.position.errorf("this line is not Key=value: if it continues the line above, end that one with a backslash")
			}
			line = strings.TrimSpace(value)
		}
		line, continued = strings.CutSuffix(line, `\`)
		current.value += line + " "
		if len(current.value) > maxValueSize {
			return nil, current.position.errorf("the value is longer than %d KiB, the limit", maxValueSize>>10)
		}
		if !continued && section == "[Service]" {
			directives = append(directives, current)
		}
	}
	return directives, nil
}

var specifier = regexp.MustCompile(`%[%A-Za-z]`)

// splitWords splits the value into words, and expands the specifiers that can be derived from the name unit.
func (d directive) splitWords(unit string) ([]word, *Error) {
	texts, err := shellquote.Split(d.value)
	if err != nil {
		return nil, d.position.errorf("%s has an %s", d.key, strings.ToLower(err.Error()))
	}
	prefix, _, _ := strings.Cut(strings.TrimSuffix(unit, ".service"), "@")
	known := map[string]string{"%%": "%", "%n": unit, "%p": prefix}
	words := make([]word, len(texts))
	offset, line := 0, 0
	for i, text := range texts {
		name, _, _ := strings.Cut(text, "=")
		offset += max(0, strings.Index(d.value[offset:], name))
		for line < len(d.breaks) && d.breaks[line] <= offset {
			line++
		}
		offset = min(offset+len(name), len(d.value))
		text = specifier.ReplaceAllStringFunc(text, func(s string) string {
			if value, ok := known[s]; ok {
				return value
			}
			return unknownValue
		})
		words[i] = word{text, Position{d.position.File, d.position.Line + line}}
	}
	return words, nil
}

// service accumulates the directives of a unit and its drop-ins. An empty directive resets the earlier ones.
type service map[string][]word

func (s service) addFile(text, file, unit string) *Error {
	directives, err := parseUnit(text, file)
	if err != nil {
		return err
	}
	for _, d := range directives {
		if d.key != "Environment" && d.key != "EnvironmentFile" && d.key != "ExecStart" {
			continue
		}
		words, err := d.splitWords(unit)
		if err != nil {
			return err
		}
		if len(words) == 0 || d.key == "ExecStart" {
			s[d.key] = nil
		}
		s[d.key] = append(s[d.key], words...)
	}
	return nil
}

var (
	// systemd ignores a line with export, and treats a comment after a value as part of the value.
	shellOnly = regexp.MustCompile(`^\s*(export\s+ETCD_|ETCD_\w+\s*=(?:[^"'#]|"[^"]*"|'[^']*')*\s#)`)

	loneVariable  = regexp.MustCompile(`^\$\w+$`)
	unitReference = regexp.MustCompile(`\$\$|\$\{\w+\}`)
)

// buildInvocation returns the service's invocation. It reads environment files with resolveReference, which returns
// empty text for an unavailable file.
func (s service) buildInvocation(resolveReference func(word) (source, *Error)) (*invocation, *Error) {
	l := newInvocation()
	for _, w := range s["Environment"] {
		name, value, ok := strings.Cut(w.text, "=")
		if !ok {
			return nil, w.position.errorf("a word is not NAME=value: put quotes around an assignment that has a space in it")
		}
		l.env[name] = word{value, w.position}
	}
	for _, w := range s["EnvironmentFile"] {
		w.text = strings.TrimPrefix(w.text, "-")
		file, err := resolveReference(w)
		if err == nil {
			err = l.readEnvironmentFile(file.text, file.path)
		}
		if err != nil {
			return nil, err
		}
		if file.path == "" {
			l.unreadSource = w.text
		}
		for i, line := range strings.Split(file.text, "\n") {
			if shellOnly.MatchString(line) {
				l.shellOnlyLines = append(l.shellOnlyLines, Position{file.path, i + 1})
			}
		}
	}
	clear(l.unexported)
	return l, l.parseExecStart(s["ExecStart"])
}

func (l *invocation) parseExecStart(words []word) *Error {
	if len(words) == 0 {
		return nil
	}
	words[0].text = strings.TrimLeft(words[0].text, "-@:+!")
	var command []word
	for _, w := range words {
		if loneVariable.MatchString(w.text) {
			command = append(command, l.splitVariable(w.text[1:])...)
		} else {
			command = append(command, l.substituteVariables(unitReference, w))
		}
	}
	if err := l.parseCommand(command); err != nil || l.started {
		return err
	}
	// A custom script may add any flag.
	l.unreadSource = words[0].text
	return nil
}

// substituteVariables expands systemd's ${NAME} or Kubernetes' $(NAME) in w. Both escape a dollar sign as $$.
func (l *invocation) substituteVariables(reference *regexp.Regexp, w word) word {
	w.text = reference.ReplaceAllStringFunc(w.text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		return l.lookupVariable(match[2 : len(match)-1])
	})
	return w
}
