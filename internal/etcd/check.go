package etcd

import (
	"context"
	"fmt"
	"os"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/quorate-io/quorate/internal/subprocess"
)

// CheckCommand is the hidden command that calls RunDatabaseCheck.
const CheckCommand = "etcd-check"

// CheckDatabase checks every page of the database at path, which no etcd may have open. It uses a subprocess, because
// some corruption crashes bbolt unrecoverably.
func CheckDatabase(ctx context.Context, path string) error {
	output, err := subprocess.NewSelfCommand(ctx, CheckCommand, path).CombinedOutput()
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if len(output) == 0 {
		return fmt.Errorf("checking the database: %w", err)
	}
	problem, _, _ := strings.Cut(string(output), "\n")
	return fmt.Errorf("the database fails its check: %.300s", problem)
}

// RunDatabaseCheck is the body of the subprocess that CheckDatabase starts. It returns the exit status.
func RunDatabaseCheck(path string) int {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		fmt.Println(err)
		return 1
	}
	_ = db.View(func(tx *bbolt.Tx) error {
		if problem := <-tx.Check(); problem != nil {
			fmt.Println(problem)
			os.Exit(1) // the check is still running, so the transaction must not end
		}
		return nil
	})
	return 0
}
