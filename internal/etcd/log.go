package etcd

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// logLine is one line of etcd's output. One that is not JSON, such as a panic, has no level.
type logLine struct {
	Level   string `json:"level"`
	Message string `json:"msg"`
	Error   string `json:"error"`
	fields  []byte
}

func parseLogLine(text []byte) logLine {
	line := logLine{fields: text}
	if json.Unmarshal(text, &line) != nil {
		return logLine{Message: string(text)}
	}
	return line
}

// forwardTo writes the line to log. etcd's routine lines would obscure the agent's decisions, so they get debug level.
// If stopping is set, so do etcd's warnings and errors, which are about the connections that it closes.
func (l logLine) forwardTo(log *slog.Logger, stopping bool) {
	level := slog.LevelError
	switch {
	case l.Level == "debug", l.Level == "info", l.isCatchUpWarning(), stopping && (l.Level == "warn" || l.Level == "error"):
		level = slog.LevelDebug
	case l.Level == "warn", l.Level == "" && strings.Contains(l.Message, " WARNING: "): // the latter is gRPC's
		level = slog.LevelWarn
	}
	ctx := context.Background()
	if !log.Enabled(ctx, level) || l.Message == "" {
		return
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(l.fields, &fields) // a non-JSON line has no fields
	attrs := []slog.Attr{slog.String("from", "etcd")}
	for key, raw := range fields {
		if !slices.Contains([]string{"level", "ts", "caller", "msg", "stacktrace"}, key) {
			value := string(raw)
			_ = json.Unmarshal(raw, &value) // a non-string value stays JSON
			attrs = append(attrs, slog.String(key, value))
		}
	}
	slices.SortFunc(attrs[1:], func(a, b slog.Attr) int { return cmp.Compare(a.Key, b.Key) })
	log.LogAttrs(ctx, level, l.Message, attrs...)
}

// isCatchUpWarning reports whether l is the warning that a starting etcd repeats, without delay, while it has over
// 5,000 entries left to apply.
func (l logLine) isCatchUpWarning() bool {
	return l.Message == "failed to publish local member to cluster through raft" && l.Error == rpctypes.ErrTooManyRequests.Error()
}
