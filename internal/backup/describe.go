package backup

import (
	"bufio"
	"encoding/binary"
	"os"

	"github.com/quorate-io/quorate/internal/backup/backupname"
	"github.com/quorate-io/quorate/internal/cluster"
)

// DescribeFile returns the backup metadata in the header of the file at path, even if the file was renamed. It verifies
// nothing: for a pipe, a plain snapshot or a file that Unpack would reject, it sets only Name.
func DescribeFile(path, identities string) cluster.Backup {
	b := readFileHeader(path, identities)
	b.Name = path
	return b
}

func readFileHeader(path, identities string) (b cluster.Backup) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return b
	}
	file, err := os.Open(path)
	if err != nil {
		return b
	}
	defer file.Close()
	in := bufio.NewReader(file)
	if hasMagic(in, ageMagic) {
		if in, err = newDecryptingReader(in, identities); err != nil {
			return b
		}
	}
	return peekName(in)
}

// peekName parses the name frame at the start of a Quorate backup, without consuming it.
func peekName(in *bufio.Reader) (b cluster.Backup) {
	if header, err := in.Peek(frameHeaderSize); err == nil && hasMagic(in, nameMagic) {
		if frame, err := in.Peek(frameHeaderSize + int(binary.LittleEndian.Uint16(header[len(nameMagic):]))); err == nil {
			b, _ = backupname.Parse(string(frame[frameHeaderSize:]))
		}
	}
	return b
}
