// Package textfile reads the small text files that people write.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the file at path as UTF-8 with LF line endings, decoding any byte order mark and converting CRLF and CR.
// It stops reading and fails if the text exceeds limit bytes.
func Read(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(limit)+1))
	if len(text) > limit {
		return "", fmt.Errorf("%s is larger than %d KiB, the limit: is it the right file?", path, limit>>10)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), err
}
