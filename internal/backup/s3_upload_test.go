package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// startS3Recorder returns a bucket on a fake S3 server, and a function that lists the operations it received.
func startS3Recorder(t *testing.T) (bucket, func() []string) {
	var (
		mu         sync.Mutex
		operations []string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		operation := r.URL.Query().Get("x-id")
		if r.Method == http.MethodPost {
			operation = "CompleteMultipartUpload"
			if r.URL.Query().Has("uploads") {
				operation = "CreateMultipartUpload"
			}
			fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
		}
		for name := range r.Header {
			if strings.Contains(name, "Checksum") {
				t.Errorf("%s has the header %s, which S3-compatible stores may reject", operation, name)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		operations = append(operations, operation)
	}))
	t.Cleanup(server.Close)
	missingFile := filepath.Join(t.TempDir(), "missing")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": missingFile, "AWS_SHARED_CREDENTIALS_FILE": missingFile,
	} {
		t.Setenv(name, value)
	}
	store, err := Open("s3://backups?endpoint=" + server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return store.bucket, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(operations)
	}
}

// cancelingReader cancels a context and then fails, as the snapshot of a canceled backup does.
type cancelingReader struct{ cancel context.CancelFunc }

func (r cancelingReader) Read([]byte) (int, error) {
	r.cancel()
	return 0, errors.New("read failed")
}

func TestS3UploadCompletesOnlyAfterEOF(t *testing.T) {
	for _, test := range []struct {
		contentBytes int
		isFailing    bool
		// want omits UploadPart, whose count after a failure depends on timing.
		want []string
	}{
		{100, false, []string{"PutObject"}},
		{100, true, nil},
		{partSize + 100, false, []string{"CreateMultipartUpload", "CompleteMultipartUpload"}},
		{partSize + 100, true, []string{"CreateMultipartUpload", "AbortMultipartUpload"}},
	} {
		b, listOperations := startS3Recorder(t)
		ctx, cancel := context.WithCancel(t.Context())
		var content io.Reader = bytes.NewReader(make([]byte, test.contentBytes))
		if test.isFailing {
			content = io.MultiReader(content, cancelingReader{cancel})
		}
		err := b.writeObject(ctx, "key", content)
		cancel()
		got := slices.DeleteFunc(listOperations(), func(operation string) bool { return operation == "UploadPart" })
		if (err != nil) != test.isFailing || !slices.Equal(got, test.want) {
			t.Errorf("%+v: got operations %v and error %v", test, got, err)
		}
	}
}
