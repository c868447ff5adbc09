package backup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
)

const (
	ageMagic  = "age-encryption.org/"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// boltMagic follows the 16-byte header of a database's first page.
	boltMagic = "\xed\xda\x0c\xed"

	bufferSize = 256 << 10
	// maxWindowSize is the zstd command's memory limit for decompression.
	maxWindowSize = 128 << 20
)

// ErrNeedsIdentity is returned when an encrypted backup is unpacked without a key.
var ErrNeedsIdentity = errors.New("the backup is encrypted: give --identity a file that holds its secret key")

// Unpack reads a Quorate backup, or a file from `etcdctl snapshot save`, from src and writes its database to the new
// file dbPath. identities is the text of an age identity file. dbPath is removed unless every checksum matches.
func Unpack(ctx context.Context, src io.Reader, identities, dbPath string) (cluster.Backup, error) {
	return UnpackWithLimit(ctx, src, identities, dbPath, math.MaxInt64)
}

// ErrTooLarge is returned when a database exceeds the limit of UnpackWithLimit.
var ErrTooLarge = errors.New("the database exceeds the size limit")

// UnpackWithLimit is Unpack for a database of at most maxBytes. It never writes more.
func UnpackWithLimit(ctx context.Context, src io.Reader, identities, dbPath string, maxBytes int64) (b cluster.Backup, err error) {
	file, err := os.OpenFile(dbPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return b, err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(dbPath)
		}
	}()
	source := &sourceReader{ctx: ctx, reader: src}
	b, err = unpackStream(bufio.NewReaderSize(source, bufferSize), identities, &writebackFile{file: file, maxBytes: maxBytes})
	if source.err != nil {
		err = fmt.Errorf("reading the backup: %w", source.err)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return b, err
	}
	db, err := etcd.InspectDatabase(dbPath)
	b.Bytes, b.Revision = source.bytesRead, db.Revision
	return b, err
}

func unpackStream(in *bufio.Reader, identities string, out io.Writer) (b cluster.Backup, err error) {
	encrypted := hasMagic(in, ageMagic)
	if encrypted {
		if in, err = newDecryptingReader(in, identities); err != nil {
			return b, err
		}
	}
	switch {
	case hasMagic(in, nameMagic):
		b, err = unpackAndVerify(in, out)
	case hasMagic(in, zstdMagic):
		err = decompressSnapshot(in, out)
	default:
		err = copySnapshot(in, out)
	}
	b.Encrypted = encrypted
	if _, isPathError := errors.AsType[*fs.PathError](err); err != nil && !isPathError && !errors.Is(err, errNoSnapshot) && !errors.Is(err, ErrTooLarge) {
		err = wrapCorruptionError(err)
	}
	return b, err
}

func wrapCorruptionError(err error) error {
	return fmt.Errorf("the backup is truncated or altered: %w", err)
}

func hasMagic(in *bufio.Reader, magic string) bool {
	header, _ := in.Peek(len(magic))
	return string(header) == magic
}

// paddingPattern matches the whitespace that pasting a key into a file leaves around it.
var paddingPattern = regexp.MustCompile(`(?m)^[ \t]+|[ \t\r]+$`)

func newDecryptingReader(in io.Reader, identities string) (*bufio.Reader, error) {
	if identities == "" {
		return nil, ErrNeedsIdentity
	}
	keys, err := age.ParseIdentities(strings.NewReader(paddingPattern.ReplaceAllString(identities, "")))
	if err != nil {
		// Do not wrap age's error, which may quote the line.
		return nil, errors.New("the identity file is not as age-keygen writes it: apart from comments, each line must be one AGE-SECRET-KEY")
	}
	plaintext, err := age.Decrypt(in, keys...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, errors.New("the backup was encrypted to another key than those in the identity file")
	} else if err != nil {
		return nil, wrapCorruptionError(err)
	}
	return bufio.NewReaderSize(plaintext, bufferSize), nil
}

func unpackAndVerify(in *bufio.Reader, out io.Writer) (cluster.Backup, error) {
	b := peekName(in)
	body := &trailerReader{in: in, trailerSize: checksumFrameSize, sum: crc32.New(castagnoli)}
	if err := decompressSnapshot(body, out); err != nil {
		return b, err
	}
	if !bytes.Equal(body.peekTrailer(), encodeSkippableFrame(checksumMagic, body.sum.Sum(nil))) {
		return b, errors.New("its checksum does not match")
	}
	return b, nil
}

func decompressSnapshot(in io.Reader, out io.Writer) error {
	decoder, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindowSize), zstd.WithDecoderLowmem(false))
	if err != nil {
		return err
	}
	defer decoder.Close()
	return copySnapshot(bufio.NewReaderSize(decoder, bufferSize), out)
}

var errNoSnapshot = errors.New("this is neither a backup nor a file from `etcdctl snapshot save`")

// copySnapshot copies a snapshot to out without its trailing SHA-256, and verifies that hash.
func copySnapshot(in *bufio.Reader, out io.Writer) error {
	header, err := in.Peek(16 + len(boltMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.HasSuffix(header, []byte(boltMagic)) {
		return errNoSnapshot
	}
	db := &trailerReader{in: in, trailerSize: sha256.Size, sum: sha256.New()}
	dbSize, err := io.CopyBuffer(out, db, make([]byte, bufferSize))
	switch {
	case err != nil:
		return err
	case !hasHashTrailer(dbSize + sha256.Size):
		return errors.New("it does not end in a SHA-256, as a file from `etcdctl snapshot save` does and a copy of member/snap/db does not")
	case !bytes.Equal(db.peekTrailer(), db.sum.Sum(nil)):
		return errors.New("its SHA-256 does not match")
	}
	return nil
}

// hasHashTrailer is the check that etcdutl uses: a database's size is a multiple of 512 bytes.
func hasHashTrailer(snapshotSize int64) bool { return snapshotSize%512 == sha256.Size }

// trailerReader returns and hashes all but the last trailerSize bytes of a stream.
type trailerReader struct {
	in          *bufio.Reader
	trailerSize int
	sum         hash.Hash
}

func (t *trailerReader) Read(p []byte) (int, error) {
	if _, err := t.in.Peek(t.trailerSize + 1); err != nil {
		return 0, err
	}
	n, err := t.in.Read(p[:min(len(p), t.in.Buffered()-t.trailerSize)])
	t.sum.Write(p[:n])
	return n, err
}

// peekTrailer returns the bytes that remain after Read has returned io.EOF.
func (t *trailerReader) peekTrailer() []byte {
	rest, _ := t.in.Peek(t.trailerSize + 1)
	return rest
}

// sourceReader records read errors, to distinguish a failed download from a corrupt backup.
type sourceReader struct {
	ctx       context.Context
	reader    io.Reader
	bytesRead int64
	err       error
}

func (s *sourceReader) Read(p []byte) (int, error) {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.reader.Read(p)
	if s.bytesRead += int64(n); !errors.Is(err, io.EOF) {
		s.err = err
	}
	return n, err
}

// writebackFile starts writeback to disk every 16 MiB during unpacking, so that a later sync has little left to write.
type writebackFile struct {
	file                     *os.File
	written, writebackOffset int64
	maxBytes                 int64
}

func (f *writebackFile) Write(p []byte) (int, error) {
	if int64(len(p)) > f.maxBytes-f.written {
		return 0, ErrTooLarge
	}
	n, err := f.file.Write(p)
	if f.written += int64(n); f.written-f.writebackOffset >= 16<<20 {
		startWriteback(f.file, f.writebackOffset, f.written-f.writebackOffset)
		f.writebackOffset = f.written
	}
	return n, err
}
