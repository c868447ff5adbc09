package kubeenv

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/test/lab"
)

// createVolumeDir creates the volume directory name, owned by root and the Pod's fsGroup. Only root can access its
// subdirectories privateDirs.
func (p *Pod) createVolumeDir(name string, privateDirs ...string) string {
	kubeEnv := p.node.kubeEnv
	dir := filepath.Join(kubeEnv.Lab.Dir, "volumes", name)
	err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777))
	if group := p.spec.Spec.SecurityContext.FSGroup; group != nil {
		err = errors.Join(err, os.Chown(dir, 0, int(*group)), os.Chmod(dir, 0o775|os.ModeSetgid))
	}
	for _, name := range privateDirs {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, name), 0o700))
	}
	lab.RequireSuccess(kubeEnv.t, "creating a volume", err)
	return dir
}

// RefreshVolumes updates the Pod's projected volumes, as the kubelet does about once a minute. It returns an error
// while a projected source does not exist.
func (p *Pod) RefreshVolumes() error {
	for _, volume := range p.spec.Spec.Volumes {
		switch {
		case volume.Projected != nil:
			files := map[string][]byte{}
			for _, source := range volume.Projected.Sources {
				sourceFiles, err := p.readProjection(source)
				if err != nil {
					return err
				}
				maps.Copy(files, sourceFiles)
			}
			lab.RequireSuccess(p.node.kubeEnv.t, "writing a projected volume", writeProjectedFiles(p.ensureVolumeDir(volume), files))
		case volume.EmptyDir == nil && volume.PersistentVolumeClaim == nil:
			p.node.kubeEnv.t.Fatalf("the fake node does not support the volume %s", volume.String())
		}
	}
	return nil
}

func (p *Pod) ensureVolumeDir(volume corev1.Volume) string {
	if volume.PersistentVolumeClaim != nil {
		return p.createVolumeDir(string(p.claims[volume.Name]), "lost+found")
	}
	return p.createVolumeDir(string(p.spec.UID) + "." + volume.Name)
}

// writeProjectedFiles writes files to dir as the kubelet does: behind symlinks that all change atomically.
func writeProjectedFiles(dir string, files map[string][]byte) error {
	version, err := os.MkdirTemp(dir, "..version")
	if err != nil {
		return err
	}
	err = os.Chmod(version, 0o755)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(version, name), content, 0o644))
	}
	err = errors.Join(err, renameio.Symlink(filepath.Base(version), filepath.Join(dir, "..data")))
	for name := range files {
		err = errors.Join(err, renameio.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
	}
	return err
}

func (p *Pod) readProjection(source corev1.VolumeProjection) (map[string][]byte, error) {
	api, namespace := p.node.kubeEnv.API.CoreV1(), p.spec.Namespace
	switch {
	case source.Secret != nil:
		secret, err := api.Secrets(namespace).Get(p.lifetimeCtx, source.Secret.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return selectKeys(secret.Data, source.Secret.Items)
	case source.ConfigMap != nil:
		configMap, err := api.ConfigMaps(namespace).Get(p.lifetimeCtx, source.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return selectKeys(configMap.Data, source.ConfigMap.Items)
	case source.ServiceAccountToken != nil:
		bound := &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.spec.Name, UID: p.spec.UID}
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
		request, err := api.ServiceAccounts(namespace).CreateToken(p.lifetimeCtx, p.spec.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		return map[string][]byte{source.ServiceAccountToken.Path: []byte(request.Status.Token)}, nil
	}
	files := map[string][]byte{}
	for _, item := range source.DownwardAPI.Items {
		files[item.Path] = []byte(p.resolveFieldRef(item.FieldRef.FieldPath))
	}
	return files, nil
}

func selectKeys[T string | []byte](data map[string]T, items []corev1.KeyToPath) (map[string][]byte, error) {
	files := map[string][]byte{}
	if len(items) == 0 {
		for key, value := range data {
			files[key] = []byte(value)
		}
	}
	for _, item := range items {
		value, exists := data[item.Key]
		if !exists {
			return nil, fmt.Errorf("there is no key %s", item.Key)
		}
		files[item.Path] = []byte(value)
	}
	return files, nil
}
