package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/sanitize"
)

const (
	exitOK       = 0
	exitFailed   = 1
	exitBadUsage = 2
)

// errUnhealthy makes a command exit with status 1 and no message, after it has printed a report that gives the reason.
var errUnhealthy = errors.New("unhealthy")

// usageError is an error in the flags or arguments, as opposed to a failure while running the command.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// asUsageError wraps err in a usageError. It returns nil if err is nil.
func asUsageError(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// rewordInterruptError replaces "context canceled" with "interrupted" in the error of a command that received a signal.
// It matches the text, since gRPC and the cloud SDKs do not wrap the cause.
func rewordInterruptError(err error) error {
	if err == nil || errors.Is(err, errUnhealthy) {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
}

// reportError prints err to stderr, unless it is nil or errUnhealthy, and returns the exit status for it.
func reportError(stderr io.Writer, err error) int {
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errUnhealthy):
		return exitFailed
	}
	fmt.Fprintln(stderr, "quorate:", sanitize.Lines(err.Error()))
	// The only urfave/cli error that has its own exit code is help for an unknown command.
	_, unknownTopic := err.(cli.ExitCoder) //nolint:errorlint // A wrapped *exec.ExitError is not bad usage.
	_, badSetting := errors.AsType[host.SettingError](err)
	if _, badUsage := errors.AsType[usageError](err); badUsage || badSetting || unknownTopic {
		return exitBadUsage
	}
	return exitFailed
}

// urfave/cli reports these errors only as text.
var (
	unknownFlagError = regexp.MustCompile(`^flag provided but not defined: -(.*)$`)
	badValueError    = regexp.MustCompile(`^invalid value (".*") for flag -(\S+): (.*)$`)
	missingFlagError = regexp.MustCompile(`^Required flags? "(.*)" not set$`)
)

// explainFlagError rewords a flag parsing error so that it says how to fix it.
func explainFlagError(_ context.Context, cmd *cli.Command, err error, _ bool) error {
	if m := unknownFlagError.FindStringSubmatch(err.Error()); m != nil {
		names := []string{configFlag}
		for _, flag := range cmd.VisibleFlags() {
			names = append(names, flagName(flag))
		}
		advice := formatHelpHint(cmd)
		if cmd.ArgsUsage == etcdFlagsUsage {
			advice = "if it is an etcd flag, put it after --; otherwise " + advice
		}
		return usageErrorf("unknown flag --%s: %s", m[1], suggestName(m[1], "--", names, advice))
	}
	if m := badValueError.FindStringSubmatch(err.Error()); m != nil {
		for _, flag := range cmd.Flags {
			if slices.Contains(flag.Names(), m[2]) {
				return usageErrorf("--%s cannot be %s: %s", flagName(flag), m[1], explainInvalidValue(flag, m[3]))
			}
		}
	}
	if m := missingFlagError.FindStringSubmatch(err.Error()); m != nil {
		return usageErrorf("--%s must be given: %s", strings.ReplaceAll(m[1], ", ", " and --"), formatHelpHint(cmd))
	}
	return usageErrorf("%w: %s", err, formatHelpHint(cmd))
}

// explainInvalidValue replaces a reason from strconv or time with the format that flag accepts. A validator's reason is
// returned unchanged.
func explainInvalidValue(flag cli.Flag, reason string) string {
	if strings.HasSuffix(reason, "value out of range") {
		return "the number is out of range"
	}
	if !strings.HasPrefix(reason, "strconv.") && !strings.HasPrefix(reason, "time: ") && reason != "parse error" {
		return reason
	}
	switch flag.Get().(type) {
	case bool:
		return "use true or false"
	case time.Duration:
		return "use a duration with its unit, such as 500ms, 10s or 24h; the largest unit is h"
	case float64:
		return "use a number"
	default:
		return "use a whole number"
	}
}

func formatHelpHint(cmd *cli.Command) string { return "see `" + cmd.FullName() + " --help`" }

// suggestName returns "did you mean ...?" for the name in known that input is probably a typo of, or else fallback.
func suggestName(input, prefix string, known []string, fallback string) string {
	advice, minDistance := fallback, min(3, len(input)) // At this edit distance or more, it is a different word.
	for _, name := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(input), name); distance < minDistance {
			advice, minDistance = "did you mean "+prefix+name+"?", distance
		}
	}
	return advice
}
