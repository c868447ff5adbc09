package backup

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
)

// URLFormats lists the URL formats that Open accepts.
const URLFormats = "file:///DIR, s3://BUCKET/PATH, gs://BUCKET/PATH or azblob://CONTAINER/PATH"

// schemes maps each URL scheme to its query options and its open function.
var schemes = map[string]struct {
	options []string
	open    func(*url.URL) (bucket, error)
}{
	"file":   {nil, openFileBucket},
	"s3":     {[]string{"region", "endpoint"}, openS3},
	"gs":     {nil, openGCS},
	"azblob": {[]string{"account"}, openAzure},
}

// Open validates a --backup URL and returns its store, without using the network. No error includes the URL, which may
// contain a secret by mistake.
func Open(rawURL string) (*Store, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, errors.New("--backup is not a URL: give " + URLFormats)
	}
	scheme, known := schemes[u.Scheme]
	options, err := url.ParseQuery(u.RawQuery)
	switch {
	case !known, u.Opaque != "", u.Host == "" && u.Scheme != "file":
		return nil, errors.New("--backup must be " + URLFormats)
	case u.User != nil:
		return nil, errors.New("--backup takes no credentials: they come from the cloud's usual variables, files or the machine's role")
	case u.Fragment != "", err != nil:
		return nil, errors.New("--backup has a # or ; in it: write those as %23 and %3B")
	}
	for _, option := range slices.Sorted(maps.Keys(options)) {
		if !slices.Contains(scheme.options, option) {
			return nil, fmt.Errorf("--backup has the option %q, and %s:// takes %s", option, u.Scheme, formatOptions(scheme.options))
		}
	}
	b, err := scheme.open(u)
	if err != nil {
		return nil, fmt.Errorf("--backup %w", err)
	}
	s := &Store{url: u.Scheme + "://" + u.Host + u.EscapedPath(), bucket: b, stallTimeout: stallTimeout}
	if keyPrefix := strings.Trim(path.Clean("/"+u.Path), "/"); keyPrefix != "" && u.Scheme != "file" {
		s.prefix = keyPrefix + "/"
	}
	return s, nil
}

func formatOptions(options []string) string {
	if len(options) == 0 {
		return "none"
	}
	return "only " + strings.Join(options, " and ")
}
