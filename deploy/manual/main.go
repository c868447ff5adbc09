// Command manual writes the man page and the shell completions into a directory, for `make dist`.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"

	docs "github.com/urfave/cli-docs/v3"

	"github.com/quorate-io/quorate/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIR")
	}
	if err := writeManualFiles(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeManualFiles(dir string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for name, content := range map[string]func() ([]byte, error){
		"quorate.1.gz": renderManPage, "quorate.bash": newCompletionRenderer("bash"), "_quorate": newCompletionRenderer("zsh"), "quorate.fish": newCompletionRenderer("fish"),
	} {
		text, err := content()
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func renderManPage() ([]byte, error) {
	page, err := docs.ToManWithSection(cli.Root(), 1)
	var compressed bytes.Buffer
	gzipWriter := gzip.NewWriter(&compressed)
	_, _ = gzipWriter.Write([]byte(page)) // Close returns any write error
	err = errors.Join(err, gzipWriter.Close())
	return compressed.Bytes(), err
}

func newCompletionRenderer(shell string) func() ([]byte, error) {
	return func() ([]byte, error) {
		var script bytes.Buffer
		root := cli.Root()
		root.Writer = &script
		err := root.Run(context.Background(), []string{root.Name, "completion", shell})
		return script.Bytes(), err
	}
}
