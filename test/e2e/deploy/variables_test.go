package deploy_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

var variableBlockPattern = regexp.MustCompile(`(?ms)^variable "(\w+)" \{$.*?^\}$`)

// Modules cannot share a declaration, so each has a copy of the variables that are common to all clouds.
func TestTerraformModulesDeclareIdenticalCommonVariables(t *testing.T) {
	readDeclarations := func(module string) map[string]string {
		text, err := os.ReadFile("../../../deploy/terraform/" + module + "/variables.tf")
		lab.NoError(t, err)
		blocks := map[string]string{}
		for _, block := range variableBlockPattern.FindAllStringSubmatch(string(text), -1) {
			blocks[block[1]] = block[0]
		}
		return blocks
	}
	aws, google, digitalOcean := readDeclarations("aws"), readDeclarations("google"), readDeclarations("digitalocean")
	for _, name := range []string{
		"domain", "size", "name", "binary", "pki_dir", "volume_gib", "spares", "backup_bucket", "client_cidrs", "admin_cidrs", "settings",
	} {
		if aws[name] == "" || aws[name] != google[name] || aws[name] != digitalOcean[name] {
			t.Errorf("%s differs between aws, google and digitalocean:\n%s\n%s\n%s", name, aws[name], google[name], digitalOcean[name])
		}
	}
}
