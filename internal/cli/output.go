package cli

import (
	"encoding/json"
	"log/slog"

	"github.com/urfave/cli/v3"
)

func newOutputFlag() cli.Flag {
	flag := newChoiceFlag("output", "`FORMAT` of the report", "text", "text", "json")
	flag.Aliases = []string{"o"}
	return flag
}

func isJSONOutput(cmd *cli.Command) bool { return readChoiceFlag(cmd, "output") == "json" }

func printJSON(cmd *cli.Command, report any) error {
	encoder := json.NewEncoder(cmd.Writer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

func newLogFlags() []cli.Flag {
	return []cli.Flag{
		newChoiceFlag("log-level", "minimum `LEVEL` that is logged", "info", "debug", "info", "warn", "error"),
		newChoiceFlag("log-format", "`FORMAT` of the log", "text", "text", "json"),
	}
}

// newLogger returns a logger that writes to standard error, configured by --log-level and --log-format.
func newLogger(cmd *cli.Command) *slog.Logger {
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	options := &slog.HandlerOptions{Level: levels[readChoiceFlag(cmd, "log-level")]}
	if readChoiceFlag(cmd, "log-format") == "json" {
		return slog.New(slog.NewJSONHandler(cmd.ErrWriter, options))
	}
	return slog.New(slog.NewTextHandler(cmd.ErrWriter, options))
}
