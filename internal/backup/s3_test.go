//go:build lab

package backup_test

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/test/lab"
)

func TestStoreOnS3(t *testing.T) {
	for _, variable := range lab.S3Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	url := lab.NewLoopback(t).AddHost("s3").StartS3().URL
	runStoreSuite(t, url)

	// Without the endpoint option, requests carry the same checksums as requests to AWS.
	_, endpoint, _ := strings.Cut(url, "?endpoint=")
	t.Setenv("AWS_ENDPOINT_URL_S3", endpoint)
	runStoreSuite(t, "s3://backups/other")

	_, err := must(backup.Open("s3://absent"))(t).List(t.Context())
	requireErrorContains(t, err, "cannot list s3://absent: The specified bucket does not exist (NoSuchBucket)")
}
