package lab

import (
	"fmt"
	"net/http"
	"regexp"
)

// S3 is a moto server with one bucket.
type S3 struct {
	Process *Process
	// URL is the value for --backup.
	URL string
}

// S3Env is the environment that a process needs to use an S3. It also disables requests to the EC2 metadata service.
var S3Env = []string{"AWS_ACCESS_KEY_ID=lab", "AWS_SECRET_ACCESS_KEY=lab", "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true"}

var motoAddressPattern = regexp.MustCompile(`Running on (http://[\d.]+:\d+)`)

// StartS3 starts moto and returns when the bucket exists.
func (h *Host) StartS3() *S3 {
	t := h.lab.t
	t.Helper()
	ip := h.IP.String()
	if h.IP.IsLoopback() {
		// Python does a reverse lookup of the address, and only this one is in the machine's hosts file.
		ip = "127.0.0.1"
	}
	s := &S3{Process: h.Start("moto", CondaBinaryPath(t, "moto_server", "moto_server"), "-H", ip, "-p", "0")}
	s.Process.WaitForOutput("Press CTRL+C")
	endpoint := motoAddressPattern.FindStringSubmatch(s.Process.Output())[1]
	request, err := http.NewRequest(http.MethodPut, endpoint+"/backups", nil)
	mustSucceed(t, "creating a bucket", err)
	s.Process.waitUntil("create a bucket", func() error {
		reply, err := h.NewHTTPClient(nil).Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return fmt.Errorf("HTTP status %s", reply.Status)
		}
		return nil
	})
	s.URL = "s3://backups/etcd?endpoint=" + endpoint
	return s
}
