package backup

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// A backup is the output of `etcdctl snapshot save` as one zstd frame between two skippable frames. The first holds the
// backup's name, and the last holds a checksum of all preceding bytes. The snapshot's own SHA-256 covers the data; the
// final checksum covers the rest.
const (
	nameMagic     = "\x5a\x2a\x4d\x18"
	checksumMagic = "\x5b\x2a\x4d\x18"
	// frameHeaderSize covers the magic number and the length field.
	frameHeaderSize   = 8
	checksumFrameSize = frameHeaderSize + crc32.Size
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encodeSkippableFrame(magic string, content []byte) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte(magic), uint32(len(content))), content...)
}

// Recipients are the public keys to which backups are encrypted. If it is empty, backups are not encrypted.
type Recipients []age.Recipient

// ParseRecipients parses age public keys. No error includes a key, because a secret key may have been passed by
// mistake.
func ParseRecipients(keys []string) (Recipients, error) {
	var recipients Recipients
	for i, key := range keys {
		if strings.Contains(strings.ToUpper(key), "AGE-SECRET-KEY-") {
			return nil, fmt.Errorf("entry %d is not a public key but a private one, which should not be stored on the machines: give the public key that `age-keygen -y FILE` prints", i+1)
		}
		parsed, err := age.ParseRecipients(strings.NewReader(strings.ToLower(strings.TrimSpace(key)))) //nolint:staticcheck // its successor refuses the X25519 keys that Debian's age makes
		if err != nil {
			return nil, fmt.Errorf("entry %d is not a public key of age: give the key that `age-keygen -y FILE` prints, which begins with age1; separate multiple keys with commas", i+1)
		}
		recipients = append(recipients, parsed...)
	}
	if len(recipients) > 1 {
		if _, err := age.Encrypt(io.Discard, recipients...); err != nil {
			return nil, err
		}
	}
	return recipients, nil
}

// writeBackup writes a backup to out. If writeSnapshot fails, the output lacks the checksum frame.
func writeBackup(out io.Writer, name string, recipients Recipients, writeSnapshot func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(out, bufferSize)
	if err := writeEncrypted(buffered, recipients, func(w io.Writer) error { return writeCompressed(w, name, writeSnapshot) }); err != nil {
		return err
	}
	return buffered.Flush()
}

func writeEncrypted(out io.Writer, recipients Recipients, writeContent func(io.Writer) error) error {
	if len(recipients) == 0 {
		return writeContent(out)
	}
	encrypted, err := age.Encrypt(out, recipients...)
	if err != nil {
		return err
	}
	if err := writeContent(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

func writeCompressed(out io.Writer, name string, writeSnapshot func(io.Writer) error) error {
	sum := crc32.New(castagnoli)
	checksumWriter := io.MultiWriter(out, sum)
	if _, err := checksumWriter.Write(encodeSkippableFrame(nameMagic, []byte(name))); err != nil {
		return err
	}
	// Use the fastest level, because etcd retains every modified page while a snapshot is open.
	encoder, err := zstd.NewWriter(checksumWriter, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	counter := &countingWriter{Writer: encoder}
	if err := errors.Join(writeSnapshot(counter), encoder.Close()); err != nil {
		return err
	}
	if !hasHashTrailer(counter.written) {
		return errors.New("etcd's snapshot ended early")
	}
	_, err = out.Write(encodeSkippableFrame(checksumMagic, sum.Sum(nil)))
	return err
}

type countingWriter struct {
	io.Writer
	written int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.written += int64(n)
	return n, err
}
