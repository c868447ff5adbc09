package main

import (
	"io"
	"path/filepath"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/rpm"
)

func (r release) writePackages(arch string) error {
	values := map[string]string{"VERSION": r.version, "ARCH": arch, "PROGRAM": r.artifactPath("quorate", "linux", arch), "MANUAL": r.manualDir()}
	for format, packager := range map[string]nfpm.Packager{"deb": deb.Default, "rpm": rpm.DefaultRPM} {
		config, err := nfpm.ParseFileWithEnvMapping(filepath.Join("deploy", "packages", "nfpm.yaml"), func(name string) string { return values[name] })
		if err != nil {
			return err
		}
		info, err := config.Get(format)
		if err != nil {
			return err
		}
		info.MTime = r.time
		err = createFile(r.artifactPath("quorate", "linux", arch+"."+format), func(w io.Writer) error { return packager.Package(nfpm.WithDefaults(info), w) })
		if err != nil {
			return err
		}
	}
	return nil
}
