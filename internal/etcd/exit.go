package etcd

import (
	"cmp"
	"slices"
	"strings"
)

// Exit describes why etcd exited.
type Exit struct {
	Failure string
	// Corrupt is set only if etcd logged that its data is corrupt, or crashed with provably corrupt files.
	Corrupt bool
}

// exitLog keeps the log line that best explains an exit: the first fatal line, or else the last startup error.
type exitLog struct {
	fatal, startupError string
	crashed             bool
}

func (e *exitLog) recordLine(l logLine) {
	text := l.Message
	if l.Error != "" {
		text += ": " + l.Error
	}
	crash := l.Level == "" && (strings.HasPrefix(text, "panic: ") || strings.HasPrefix(text, "fatal error: "))
	e.crashed = e.crashed || crash
	switch {
	case e.fatal == "" && (crash || l.Level == "fatal" || l.Level == "panic"):
		// etcd prefixes every startup failure with "discovery failed".
		e.fatal = strings.TrimPrefix(text, "discovery failed: ")
	case strings.HasPrefix(text, "failed to verify flags"), strings.HasPrefix(text, "failed to start"):
		e.startupError = text
	}
}

// corruptionMessages are substrings of the messages that etcd, raft and bbolt log for unrepairable data.
var corruptionMessages = []string{
	"crc mismatch", "wal: max entry size limit exceeded", "wal: file not found", "wal: snapshot not found", "wal: snapshot mismatch",
	"wal: conflicting metadata", "wal: slice bounds out of range", "cannot parse invalid wire-format data",
	"invalid database", "checksum error", "file size too small", "freepages: failed to get all reachable pages", "assertion failed: Page expected to be",
	"of the backend is missing", "does not match with snapshot", "snap: snapshot file doesn't exist",
	"Was the raft log corrupted, truncated, or lost?",
}

// environmentMessages indicate a cause other than the data. They take precedence over corruptionMessages.
var environmentMessages = []string{
	"no space left", "quota exceeded", "permission denied", "operation not permitted", "read-only file system",
	"input/output error", "cannot allocate memory", "out of memory", "too many open files",
}

func (e *exitLog) buildExit(status string) Exit {
	fatalContains := func(phrase string) bool { return strings.Contains(e.fatal, phrase) }
	failure := []rune(cmp.Or(e.fatal, e.startupError, status))
	return Exit{
		Failure: string(failure[:min(len(failure), 300)]),
		Corrupt: slices.ContainsFunc(corruptionMessages, fatalContains) && !slices.ContainsFunc(environmentMessages, fatalContains),
	}
}
