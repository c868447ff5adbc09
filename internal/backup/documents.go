package backup

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// maxDocumentBytes is far above the size of an Owner document with seven voters.
const maxDocumentBytes = 4 << 10

func (s *ClusterStore) formatDocumentKey(document cluster.Document) string {
	return s.root.prefix + s.clusterPrefix + "/_" + string(document)
}

// ReadDocument returns the text of one of the cluster's takeover documents, or "" if it does not exist.
//
// It lists the key first. S3 answers the read of a missing key with 403 if the credentials may list only a prefix, and
// that must not be confused with a read that is denied.
func (s *ClusterStore) ReadDocument(ctx context.Context, document cluster.Document) (string, error) {
	key, exists := s.formatDocumentKey(document), false
	err := s.root.bucket.listObjects(ctx, key, func(listed string, _ int64) { exists = exists || listed == key })
	switch {
	case err != nil && !errors.Is(err, ErrMissing):
		return "", s.root.wrapError("list", err)
	case !exists:
		return "", nil
	}
	content, err := s.root.bucket.openObject(ctx, key)
	if err != nil {
		return "", s.root.wrapError("read from", err)
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, maxDocumentBytes))
	if err != nil {
		return "", s.root.wrapError("read from", err)
	}
	return string(text), nil
}

// WriteDocument replaces one of the cluster's takeover documents.
func (s *ClusterStore) WriteDocument(ctx context.Context, document cluster.Document, text string) error {
	if err := s.root.bucket.writeObject(ctx, s.formatDocumentKey(document), strings.NewReader(text)); err != nil {
		return s.root.wrapError("write to", err)
	}
	return nil
}
