package backup

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestDocumentsRoundTripAndAreNotListed(t *testing.T) {
	root, err := Open("file://" + filepath.Join(t.TempDir(), "missing"))
	if err != nil {
		t.Fatal(err)
	}
	store, other := root.ForCluster(cluster.DefaultNaming("a.test")), root.ForCluster(cluster.DefaultNaming("a.test2"))
	for _, text := range []string{"", "first", "second"} {
		if text != "" {
			err = store.WriteDocument(t.Context(), cluster.DocumentOwner, text)
		}
		actual, readErr := store.ReadDocument(t.Context(), cluster.DocumentOwner)
		if err := errors.Join(err, readErr); err != nil || actual != text {
			t.Fatalf("read %q, %v, expected %q", actual, err, text)
		}
	}
	if text, err := other.ReadDocument(t.Context(), cluster.DocumentOwner); err != nil || text != "" {
		t.Errorf("another cluster read %q, %v", text, err)
	}
	if listed, err := store.List(t.Context()); err != nil || len(listed) != 0 {
		t.Errorf("listed %v, %v", listed, err)
	}
}
