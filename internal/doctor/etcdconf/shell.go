package etcdconf

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// systemd parses environment files much like a shell, but also allows this syntax.
var (
	semicolonComment = regexp.MustCompile(`(?m)^[ \t]*;.*$`)
	spacedAssignment = regexp.MustCompile(`(?m)^([ \t]*(?:export[ \t]+)?\w+)[ \t]*=[ \t]*([^#\s])`)
)

var allExport = regexp.MustCompile(`^(-[a-z]*a[a-z]*|allexport)$`)

func (l *invocation) readEnvironmentFile(text, file string) *Error {
	isScript := strings.HasPrefix(text, "#!")
	if !isScript {
		text = spacedAssignment.ReplaceAllString(semicolonComment.ReplaceAllString(text, ""), "$1=$2")
	}
	return l.readShell(text, Position{file, 1}, isScript)
}

// shell tracks assignments and the etcd command in shell source. It executes nothing.
type shell struct {
	*invocation
	start Position
	// isScript allows commands other than etcd.
	isScript bool
	// exportsAll is true after set -a.
	exportsAll bool
}

func (l *invocation) readShell(text string, start Position, isScript bool) *Error {
	sh := &shell{invocation: l, start: start, isScript: isScript}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if parseErr, ok := errors.AsType[syntax.ParseError](err); ok {
		return sh.toPosition(parseErr.Pos).errorf("%s", parseErr.Text)
	} else if err != nil {
		return start.errorf("%v", err)
	}
	for _, statement := range file.Stmts {
		if err := sh.evalStatement(statement); err != nil {
			return err
		}
	}
	return nil
}

func (sh *shell) toPosition(pos syntax.Pos) Position {
	return Position{sh.start.File, sh.start.Line + int(pos.Line()) - 1}
}

func (sh *shell) evalStatement(statement *syntax.Stmt) *Error {
	switch command := statement.Cmd.(type) {
	case *syntax.DeclClause:
		return sh.applyAssignments(command.Args, command.Variant.Value == "export" || slices.ContainsFunc(command.Args, isExportFlag))
	case *syntax.CallExpr:
		return sh.evalCall(command)
	case *syntax.BinaryCmd:
		if err := sh.evalStatement(command.X); err != nil {
			return err
		}
		return sh.evalStatement(command.Y)
	}
	// Values that a conditional or a loop assigns are unknown.
	sh.unreadSource = sh.toPosition(statement.Pos()).String()
	syntax.Walk(statement, func(node syntax.Node) bool {
		if assignment, ok := node.(*syntax.Assign); ok && assignment.Name != nil {
			sh.trackExport(assignment.Name.Value, false)
			sh.env[assignment.Name.Value] = word{unknownValue, sh.toPosition(assignment.Pos())}
		}
		return true
	})
	return nil
}

func isExportFlag(arg *syntax.Assign) bool { return arg.Name == nil && arg.Value.Lit() == "-x" }

// trackExport records whether etcd inherits the variable name, which is about to be set.
func (sh *shell) trackExport(name string, exported bool) {
	_, isSet := sh.env[name]
	sh.unexported[name] = !exported && !sh.exportsAll && (!isSet || sh.unexported[name])
}

func (sh *shell) applyAssignments(assignments []*syntax.Assign, exported bool) *Error {
	var name string
	for _, assignment := range assignments {
		if assignment.Name != nil {
			sh.trackExport(assignment.Name.Value, exported)
		}
		value := word{sh.expandWord(assignment.Value), sh.toPosition(assignment.Pos())}
		switch previous := sh.env[name]; {
		case strings.HasSuffix(previous.text, ","):
			// systemd treats a list that continues after a space, such as on an indented line, as one value.
			if !assignment.Naked {
				value.text = assignment.Name.Value + "=" + value.text
			}
			value = word{previous.text + " " + value.text, previous.position}
		case assignment.Naked:
			continue
		case assignment.Append:
			name = assignment.Name.Value
			value.text = sh.lookupVariable(name) + value.text
		default:
			name = assignment.Name.Value
		}
		if err := sh.setVariable(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (sh *shell) evalCall(call *syntax.CallExpr) *Error {
	if err := sh.applyAssignments(call.Assigns, len(call.Args) > 0); err != nil {
		return err
	}
	command := sh.expandArgs(call.Args)
	switch {
	case len(command) == 0:
		return nil
	case command[0].text == "set":
		sh.exportsAll = sh.exportsAll || slices.ContainsFunc(command, func(w word) bool { return allExport.MatchString(w.text) })
		return nil
	case len(call.Assigns) > 0 && !sh.isScript:
		// For systemd an unquoted value runs to the end of the line.
		name := call.Assigns[0].Name.Value
		texts := []string{sh.env[name].text}
		for _, w := range command {
			texts = append(texts, w.text)
		}
		return sh.setVariable(name, word{strings.Join(texts, " "), sh.env[name].position})
	case strings.HasPrefix(command[0].text, "--"):
		return command[0].position.errorf("this flag does not reach etcd: end the line above with a backslash, and put nothing after that")
	case strings.HasPrefix(command[0].text, "ETCD_") && len(command) > 1 && strings.HasPrefix(command[1].text, "="):
		return command[0].position.errorf("a shell takes this line for a command: write NAME=value without spaces")
	case command[0].text == "." || command[0].text == "source":
		sh.unreadSource = command[len(command)-1].text
		return nil
	}
	if err := sh.parseCommand(command); err != nil || sh.isScript || sh.started {
		return err
	}
	return command[0].position.errorf("this line is not NAME=value: if it continues the line above, end that one with a backslash")
}

func (sh *shell) expandArgs(args []*syntax.Word) []word {
	var words []word
	for _, arg := range args {
		if variable, ok := arg.Parts[0].(*syntax.ParamExp); ok && len(arg.Parts) == 1 && variable.Param != nil &&
			sh.lookupVariable(variable.Param.Value) != unknownValue {
			words = append(words, sh.splitVariable(variable.Param.Value)...)
		} else {
			words = append(words, word{sh.expandWord(arg), sh.toPosition(arg.Pos())})
		}
	}
	return words
}

// hasComputedExpansion reports whether w has an arithmetic, length, substring or replacement expansion. Any of these
// would turn an unknown value into one that appears known.
func hasComputedExpansion(w *syntax.Word) (found bool) {
	syntax.Walk(w, func(node syntax.Node) bool {
		_, isArithmetic := node.(*syntax.ArithmExp)
		p, isVariable := node.(*syntax.ParamExp)
		found = found || isArithmetic || isVariable && (p.Length || p.Slice != nil || p.Repl != nil)
		return !found
	})
	return found
}

func (sh *shell) expandWord(w *syntax.Word) string {
	if w != nil && hasComputedExpansion(w) {
		return unknownValue
	}
	text, err := expand.Literal(&expand.Config{
		Env: expand.FuncEnviron(sh.lookupVariable),
		CmdSubst: func(out io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(out, unknownValue)
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return unknownValue, nil },
	}, w)
	if err != nil {
		return unknownValue
	}
	return text
}
