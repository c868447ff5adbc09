package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
)

// writeTar writes dir as a tar that does not depend on the build machine: no owner, umask or time.
func (r release) writeTar(w io.Writer, dir string) error {
	tarball, files := tar.NewWriter(w), os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := fs.Stat(files, name)
		if err != nil {
			return err
		}
		if info.IsDir() {
			return tarball.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755, ModTime: r.time})
		}
		header := &tar.Header{Name: name, Mode: 0o644, Size: info.Size(), ModTime: r.time}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if isProgram(name) {
			header.Mode = 0o755
		}
		if err := tarball.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.Copy(tarball, file)
		return err
	})
	return errors.Join(err, tarball.Close())
}
