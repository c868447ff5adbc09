package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"
)

// newChoiceFlag returns a flag that accepts one of choices, ignoring case. Read it with readChoiceFlag.
func newChoiceFlag(name, usage, value string, choices ...string) *cli.StringFlag {
	last := len(choices) - 1
	listed := strings.Join(choices[:last], ", ") + " or " + choices[last]
	return &cli.StringFlag{
		Name: name, Usage: usage + ": " + listed, Value: value,
		Validator: func(input string) error {
			if !slices.Contains(choices, strings.ToLower(input)) {
				return fmt.Errorf("use %s", listed)
			}
			return nil
		},
	}
}

func readChoiceFlag(cmd *cli.Command, name string) string { return strings.ToLower(cmd.String(name)) }

func checkHostPort(address string) error {
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return errors.New("write a host and a port, as in 127.0.0.1:2379")
	}
	return nil
}

func newDurationRangeValidator(minimum, maximum time.Duration) func(time.Duration) error {
	return func(input time.Duration) error {
		if input < minimum || input > maximum {
			return fmt.Errorf("use a time from %v to %v", minimum, maximum)
		}
		return nil
	}
}

func checkAtLeastOneSecond(d time.Duration) error {
	if d < time.Second {
		return errors.New("give at least 1s")
	}
	return nil
}
