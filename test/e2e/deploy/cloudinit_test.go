//go:build lab

package deploy_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

// The test emulates cloud-init for the two keys that the example uses.
func TestCloudInitExampleStartsCluster(t *testing.T) {
	t.Parallel()
	read := func(name string) string {
		text, err := os.ReadFile(deployDir + "/" + name)
		lab.NoError(t, err)
		return string(text)
	}
	s := cloudenv.New(t, cloudfake.AWS)
	replacements := []string{"https://FILES.example.org/quorate", "https://" + filesAddr, "ZONEID", cloudenv.HostedZone, "etcd.example.org", s.Naming.Domain}
	for name, content := range map[string]string{"quorate": binaryStub, "quorate.service": read("systemd/quorate.service"), "quorate.sysusers": read("systemd/quorate.sysusers")} {
		replacements = append(replacements, "SHA256  "+name+"\n", fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), name))
	}
	var example struct {
		Files    []struct{ Path, Permissions, Content string } `yaml:"write_files"`
		Commands [][]string                                    `yaml:"runcmd"`
	}
	decoder := yaml.NewDecoder(strings.NewReader(strings.NewReplacer(replacements...).Replace(read("cloud-init/aws.yaml"))))
	decoder.KnownFields(true)
	lab.NoError(t, decoder.Decode(&example))

	s.Cloud.SetDesired(1)
	i, userData := s.AddInstance(0), ""
	for n, file := range example.Files {
		userData += fmt.Sprintf("install -D -m %s %s %s\n", cmp.Or(file.Permissions, "0644"), i.Host.WriteFile(fmt.Sprint("file", n), file.Content), file.Path)
	}
	for _, command := range example.Commands {
		userData += "TMPDIR=/run " + strings.Join(command, " ") + "\n"
	}
	i.Host.MustRun("sh", "-c", `tar -C "$0" -cz format ca.crt ca.key peer-ca.crt peer-ca.key | base64 >secrets`, s.PKI)
	bootInstance(t, i, buildFakeCLIScript("aws", "secretsmanager get-secret-value --secret-id quorate-pki --query SecretBinary --output text"), userData)
	i.Start()
	checkCluster(t, s, s.WaitForMembers(1, 0), false)
}
