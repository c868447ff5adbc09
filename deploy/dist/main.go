// Command dist builds a release: programs, packages, images and their checksums. `make dist` runs it.
// One commit, version and Go release give the same bytes on any machine.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// versionPattern is what a deb, an rpm and an image's tag can all hold.
var versionPattern = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)?$`)

// release is built from the repository's root, which is the working imageLayout.
type release struct {
	version string
	// time is the modification time of every file.
	time time.Time
	// out is the directory for published files, and work the directory for intermediate files.
	out, work string
}

func main() {
	log.SetFlags(0)
	root := flag.String("root", ".", "the repository")
	version := flag.String("version", "", "such as v1.2.3 or v1.2.3-rc.1")
	epoch := flag.Int64("time", 0, "the time of every file, in seconds since 1970")
	platforms := flag.String("platforms", "", "OS/ARCH pairs, between spaces")
	flag.Parse()
	if !versionPattern.MatchString(*version) {
		log.Fatalf("VERSION is %q, and must look like v1.2.3 or v1.2.3-rc.1", *version)
	}
	r := release{version: *version, time: time.Unix(*epoch, 0).UTC(), out: "dist", work: "bin/dist"}
	if err := os.Chdir(*root); err != nil {
		log.Fatal(err)
	}
	if err := r.build(strings.Fields(*platforms)); err != nil {
		log.Fatal(err)
	}
}

func (r release) build(platforms []string) error {
	if err := errors.Join(os.RemoveAll(r.out), os.RemoveAll(r.work), os.MkdirAll(r.out, 0o755), os.MkdirAll(r.work, 0o755)); err != nil {
		return err
	}
	if err := r.writeManual(); err != nil {
		return err
	}
	var linuxArchs []string
	for _, platform := range platforms {
		log.Println("Building for", platform)
		system, arch, _ := strings.Cut(platform, "/")
		if err := r.compile("quorate", system, arch); err != nil {
			return err
		}
		if system != "linux" {
			continue
		}
		linuxArchs = append(linuxArchs, arch)
		if err := errors.Join(r.compile("quorate-operator", system, arch), r.writePackages(arch)); err != nil {
			return err
		}
	}
	if err := r.writeImages(linuxArchs); err != nil {
		return err
	}
	return r.writeChecksums()
}

// artifactPath returns the path of a published file: name and parts joined by underscores, with the version second.
func (r release) artifactPath(name string, parts ...string) string {
	return filepath.Join(r.out, strings.Join(append([]string{name, r.version}, parts...), "_"))
}

func (r release) compile(program, system, arch string) error {
	return runGo([]string{"GOOS=" + system, "GOARCH=" + arch}, "build",
		"-ldflags=-s -w -X github.com/quorate-io/quorate/internal/release.version="+r.version,
		"-o", r.artifactPath(program, system, arch), "./cmd/"+program)
}

// runGo replaces the settings with which the user's shell could change the result.
func runGo(env []string, args ...string) error {
	cmd := exec.Command("go", args...)
	cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false", "GOAMD64=v1", "GOARM64=v8.0", "GOWORK=off"), env...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	return nil
}

func (r release) manualDir() string { return filepath.Join(r.work, "manual") }

// writeManual makes the man page and the completions, and publishes them for those who install no package.
func (r release) writeManual() error {
	if err := runGo(nil, "run", "./deploy/manual", r.manualDir()); err != nil {
		return err
	}
	return createFile(r.artifactPath("quorate", "manual.tar"), func(w io.Writer) error { return r.writeTar(w, r.manualDir()) })
}

// writeChecksums writes what `sha256sum -c` reads.
func (r release) writeChecksums() error {
	files, err := os.ReadDir(r.out)
	if err != nil {
		return err
	}
	var sums []byte
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(r.out, file.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), file.Name())
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), sums, 0o644)
}

func createFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
