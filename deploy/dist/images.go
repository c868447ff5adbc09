package main

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// The image is as the chart and the operator expect it.
const (
	repository = "quorate"
	// chartTag is the chart's appVersion, and the tag in operator.yaml.
	chartTag   = "dev"
	imageUser  = "65532:65532"
	programDir = "usr/local/bin"
	rootsFile  = "etc/ssl/certs/ca-certificates.crt"
)

func isProgram(file string) bool { return path.Dir(file) == programDir }

// writeImages writes an OCI archive for each architecture, to load on a node, and one of them all, for a registry.
func (r release) writeImages(archs []string) error {
	if len(archs) == 0 {
		return nil
	}
	var all v1.ImageIndex = empty.Index
	for _, arch := range archs {
		platform := v1.Platform{OS: "linux", Architecture: arch}
		image, err := r.buildImage(platform)
		if err != nil {
			return err
		}
		all = mutate.AppendManifests(all, mutate.IndexAddendum{Add: image, Platform: &platform})
		err = r.writeArchive(r.artifactPath("quorate", "linux", arch, "image.tar"), func(imageLayout layout.Path) error {
			return errors.Join(imageLayout.AppendImage(image, withTag(r.version)), imageLayout.AppendImage(image, withTag(chartTag)), r.writeDockerManifest(imageLayout, image))
		})
		if err != nil {
			return err
		}
	}
	return r.writeArchive(r.artifactPath("quorate", "image.tar"), func(imageLayout layout.Path) error { return imageLayout.AppendIndex(all, withTag(r.version)) })
}

func (r release) writeArchive(file string, fill func(layout.Path) error) error {
	imageLayout, err := layout.Write(filepath.Join(r.work, filepath.Base(file)), empty.Index)
	if err != nil {
		return err
	}
	if err := fill(imageLayout); err != nil {
		return err
	}
	return createFile(file, func(w io.Writer) error { return r.writeTar(w, string(imageLayout)) })
}

func withTag(tag string) layout.Option {
	return layout.WithAnnotations(map[string]string{
		"org.opencontainers.image.ref.name": tag,
		"io.containerd.image.name":          "docker.io/library/" + repository + ":" + tag,
	})
}

// writeDockerManifest adds the file that `docker load` reads.
func (r release) writeDockerManifest(imageLayout layout.Path, image v1.Image) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	text, err := json.Marshal(tarball.Manifest{{
		Config: blob(manifest.Config), Layers: []string{blob(manifest.Layers[0])},
		RepoTags: []string{repository + ":" + r.version, repository + ":" + chartTag},
	}})
	if err != nil {
		return err
	}
	return imageLayout.WriteFile("manifest.json", text, 0o644)
}

func (r release) buildImage(platform v1.Platform) (v1.Image, error) {
	layer, err := r.buildLayer(platform.Architecture)
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: r.time}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: imageUser, Env: []string{"PATH=/" + programDir}, Cmd: []string{"quorate"},
			Labels: map[string]string{"org.opencontainers.image.version": r.version, "org.opencontainers.image.licenses": "Apache-2.0"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
}

func (r release) buildLayer(arch string) (v1.Layer, error) {
	root := filepath.Join(r.work, "image-"+arch)
	err := errors.Join(
		os.MkdirAll(filepath.Join(root, programDir), 0o755),
		os.Link(r.artifactPath("quorate", "linux", arch), filepath.Join(root, programDir, "quorate")),
		os.Link(r.artifactPath("quorate-operator", "linux", arch), filepath.Join(root, programDir, "quorate-operator")),
		os.MkdirAll(filepath.Join(root, path.Dir(rootsFile)), 0o755),
		createFile(filepath.Join(root, rootsFile), writeRoots),
		createFile(root+".tar", func(w io.Writer) error { return r.writeTar(w, root) }),
	)
	if err != nil {
		return nil, err
	}
	return tarball.LayerFromFile(root+".tar", tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// writeRoots writes Mozilla's CAs, for backup stores. This machine's own bundle may hold private ones.
func writeRoots(w io.Writer) error {
	for root := range bundle.Roots() {
		// A file cannot say that a CA is trusted only up to a date.
		if root.Constraint != nil {
			continue
		}
		if err := pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}); err != nil {
			return err
		}
	}
	return nil
}
