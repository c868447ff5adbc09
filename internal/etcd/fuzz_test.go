package etcd

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

// FuzzRaftLog checks that the entries a recovery would replay have increasing indexes, none greater than the log's last
// position.
func FuzzRaftLog(f *testing.F) {
	dir, files := writeWALFiles(f, 3)
	intact := fuzztest.ReadSeedFiles(f, files[0])[0]
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		if err := os.WriteFile(files[0], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if identity, err := dir.ReadIdentity(); text == intact && identity != (Identity{Cluster: 1, Member: 2}) {
			t.Fatalf("got identity %v: %v", identity, err)
		}
		position, positionErr := dir.ReadLogPosition()
		entries, _, err := dir.readEntriesAfter(0)
		if (err == nil) != (positionErr == nil) {
			t.Fatalf("readEntriesAfter returned %v, but ReadLogPosition returned %v", err, positionErr)
		}
		var last uint64
		for _, e := range entries {
			if e.GetIndex() <= last {
				t.Fatalf("entry %d follows %d", e.GetIndex(), last)
			}
			last = e.GetIndex()
			isDataChange(e)
		}
		if err == nil && last > position.Index {
			t.Fatalf("entry %d is beyond %v", last, position)
		}
	}, intact, intact[:1500], "")
}

// FuzzLogLine checks that one etcd log line is forwarded as one line, and that only a crash can cause data to be
// quarantined.
func FuzzLogLine(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		line := parseLogLine([]byte(text))
		var out strings.Builder
		line.forwardTo(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})), false)
		if strings.ContainsAny(strings.TrimSuffix(out.String(), "\n"), "\n\r\x1b") {
			t.Fatalf("logged as %q", &out)
		}
		var last exitLog
		last.recordLine(line)
		exit := last.buildExit("exit status 1")
		if exit.Failure == "" || utf8.RuneCountInString(exit.Failure) > 300 || exit.Corrupt && line.Level != "" && line.Level != "fatal" && line.Level != "panic" {
			t.Fatalf("the exit is %+v", exit)
		}
	},
		`{"level":"fatal","msg":"discovery failed","error":"walpb: crc mismatch"}`, `{"level":"warn","msg":"a\nb","key":{"panic: ":"crc mismatch"}}`,
		"panic: invalid database", "2027/01/02 WARNING: [core] closed", "null")
}
