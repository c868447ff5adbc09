//go:build lab

// Package deploy_test tests the cloud deployment files in deploy/.
package deploy_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

const deployDir = "../../../deploy"

var modules = []string{"aws", "google", "digitalocean"}

// workstation runs OpenTofu on a copy of deploy/, on a host with no external route.
type workstation struct {
	*lab.Host
	t *testing.T
}

func newWorkstation(t *testing.T, host *lab.Host) workstation {
	t.Helper()
	lab.NoError(t, os.CopyFS(host.Path("deploy"), os.DirFS(deployDir)))
	host.Env = append(host.Env, "TF_CLI_CONFIG_FILE="+host.WriteFile("tofurc", fmt.Sprintf(
		"provider_installation {\n  filesystem_mirror { path = %q }\n}\n", host.Path("mirror"))))
	return workstation{host, t}
}

// installProviders creates a file system mirror of conda-forge's providers, whose packages use different directory
// layouts.
func (w workstation) installProviders() {
	const digitalOceanProvider = "terraform-provider-digitalocean_v1.20.0_x4"
	prefix := filepath.Dir(filepath.Dir(lab.CondaBinaryPath(w.t, digitalOceanProvider, digitalOceanProvider)))
	platform := runtime.GOOS + "_" + runtime.GOARCH
	link := func(dir, provider string) {
		path := w.Path(filepath.Join("mirror/registry.opentofu.org", provider))
		lab.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
		lab.NoError(w.t, os.Symlink(dir, path))
	}
	link(filepath.Join(prefix, "bin"), "digitalocean/digitalocean/1.20.0/"+platform)
	plugins := filepath.Join(prefix, "plugins/registry.terraform.io")
	providers, err := fs.Glob(os.DirFS(plugins), "hashicorp/*/*/"+platform)
	lab.NoError(w.t, err)
	for _, provider := range providers {
		link(filepath.Join(plugins, provider), provider)
	}
}

func (w workstation) runTofu(module string, args ...string) string {
	w.t.Helper()
	return w.MustRun(append([]string{lab.CondaBinaryPath(w.t, "tofu", "tofu"), "-chdir=deploy/terraform/" + module}, args...)...)
}

// variables are a module's inputs.
type variables map[string]any

func (w workstation) writeVariables(module string, values variables) {
	text, err := json.Marshal(values)
	lab.NoError(w.t, err)
	w.WriteFile("deploy/terraform/"+module+"/terraform.tfvars.json", string(text))
}

func TestTerraformModulesValidateAndPassTests(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t, lab.New(t).AddHost("workstation"))
	w.runTofu(".", "fmt", "-check", "-diff", "-recursive")
	w.installProviders()
	_, err := pki.Init(w.Path("pki"), time.Now())
	lab.NoError(t, err)
	w.WriteFile("pki/application.key", "for one application only")
	for _, module := range modules {
		w.writeVariables(module, variables{"pki_dir": w.Path("pki")})
		w.runTofu(module, "init", "-no-color")
		w.runTofu(module, "validate", "-no-color")
		// The module's own tests run a plan with the real provider's schema and no API calls.
		t.Log(w.runTofu(module, "test", "-no-color"))
	}
}

func TestTerraformPlanRejectsDestructiveChanges(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	cloudChanges := map[string]variables{"aws": {"name": "other"}, "google": {"zones": []string{"europe-west1-b"}}, "digitalocean": {"region": "lab2"}}
	for _, cloud := range clouds {
		w := newWorkstation(t, l.AddHost(cloud.module))
		_, err := pki.Init(w.Path("pki"), time.Now())
		lab.NoError(t, err)
		initial := variables{"domain": "etcd.example.test", "pki_dir": w.Path("pki"), "binary": variables{"url": "https://files.test/", "sha256": strings.Repeat("0", 64)}}
		maps.Copy(initial, cloud.inputs)
		w.renderModule(cloud.module, initial)
		plan := func(change variables, args ...string) lab.Result {
			values := maps.Clone(initial)
			maps.Copy(values, change)
			w.writeVariables(cloud.module, values)
			return w.Run(append([]string{lab.CondaBinaryPath(t, "tofu", "tofu"), "-chdir=deploy/terraform/" + cloud.module, "plan", "-no-color"}, args...)...)
		}
		for _, change := range []variables{cloudChanges[cloud.module], {"domain": "new.example.test"}, {"volume_gib": 10}, {"size": 1}} {
			if result := plan(change); result.Code == 0 || !strings.Contains(result.Stderr, "postcondition failed") {
				t.Errorf("%s, with %v: %v", cloud.module, change, result)
			}
		}
		lab.NoError(t, plan(variables{"size": 5, "domain": "Etcd.example.test."}).Err())
		lab.NoError(t, plan(variables{"size": 1}, "-replace=module.machine.terraform_data.made_with").Err())
		lab.NoError(t, plan(nil, "-destroy").Err())
	}
}
