package datadir

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
)

// An image is built in workDir, and renamed to imageDir once it is complete. Each holds imageFile and etcdDir.
// Both get deleted, so their names are none that a user's own directory could have.
const (
	workDir   = "quorate-seed.new"
	imageDir  = "quorate-seed"
	imageFile = "seed.json"
)

var errImageReplaced = errors.New("another restore image has replaced the expected one")

// StagingArea holds at most one restore image, beside the member's own data. It is safe for concurrent use.
type StagingArea struct {
	dir *Dir
	// buildMutex guards workDir.
	buildMutex sync.Mutex
	// mutex guards imageDir and image, which is nil if no image is staged.
	mutex sync.Mutex
	image *cluster.RestoreImage
}

// OpenStagingArea reads the staged image of d, and deletes an incomplete one.
func OpenStagingArea(d *Dir) *StagingArea {
	s := &StagingArea{dir: d}
	_ = os.RemoveAll(d.join(workDir)) // Stage tries again
	var image cluster.RestoreImage
	if text, err := os.ReadFile(filepath.Join(d.join(imageDir), imageFile)); err == nil && json.Unmarshal(text, &image) == nil {
		s.image = &image
	}
	return s
}

// Image returns the staged image, or nil.
func (s *StagingArea) Image() *cluster.RestoreImage {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.image
}

// Stage calls build to create the data directory target, and makes the result the staged image. build may use the
// empty directory scratch.
func (s *StagingArea) Stage(build func(scratch string, target etcd.DataDir) (cluster.RestoreImage, error)) (cluster.RestoreImage, error) {
	// The build of a superseded Change ends when its command is told so.
	s.buildMutex.Lock()
	defer s.buildMutex.Unlock()
	work := s.dir.join(workDir)
	defer os.RemoveAll(work)
	scratch := filepath.Join(work, "scratch")
	if err := errors.Join(os.RemoveAll(work), atomicfile.MkdirAll(scratch, 0o700)); err != nil {
		return cluster.RestoreImage{}, err
	}
	image, err := build(scratch, etcd.DataDir(filepath.Join(work, etcdDir)))
	if err != nil {
		return image, err
	}
	text, err := json.Marshal(image)
	if err := errors.Join(err, os.RemoveAll(scratch), atomicfile.WriteFile(filepath.Join(work, imageFile), text, 0o600)); err != nil {
		return image, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if err := s.deleteImage(); err != nil {
		return image, err
	}
	if err := atomicfile.Rename(work, s.dir.join(imageDir)); err != nil {
		return image, err
	}
	s.image = &image
	return image, nil
}

// deleteImage renames the image first, so that a crash cannot leave a part of it that looks complete.
func (s *StagingArea) deleteImage() error {
	s.image = nil
	trash := s.dir.join("." + imageDir)
	if err := os.RemoveAll(trash); err != nil {
		return err
	}
	if err := atomicfile.Rename(s.dir.join(imageDir), trash); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(trash)
}

// withImage calls use if the staged image has token.
func (s *StagingArea) withImage(token string, use func(etcd.DataDir) error) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.image == nil || s.image.Token != token {
		return errImageReplaced
	}
	return use(etcd.DataDir(filepath.Join(s.dir.join(imageDir), etcdDir)))
}

// Install makes the image with token etcd's data.
func (s *StagingArea) Install(token string) error {
	return s.withImage(token, s.dir.Etcd().MoveDataFrom)
}

// Discard deletes what is left of the image with token.
func (s *StagingArea) Discard(token string) error {
	return s.withImage(token, func(etcd.DataDir) error { return s.deleteImage() })
}

// Find returns the image with token, and the path of its database.
func (s *StagingArea) Find(token string) (image cluster.RestoreImage, dbPath string, err error) {
	err = s.withImage(token, func(data etcd.DataDir) error {
		image, dbPath = *s.image, data.DatabasePath()
		return nil
	})
	return image, dbPath, err
}
