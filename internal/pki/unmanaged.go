package pki

import (
	"fmt"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
)

// InitFromUnmanaged is Init for a cluster that will be adopted. The CA in unmanagedDir, which holds ca.crt and ca.key
// as kubeadm's directory does, continues to sign for clients and for etcd's peer port. The agents get a new CA.
func InitFromUnmanaged(dir, unmanagedDir string, now time.Time) ([]Pair, error) {
	f, unmanaged := pkiDir(dir), pkiDir(unmanagedDir)
	if _, err := unmanaged.readCA(clientCAName, now); err != nil {
		return nil, fmt.Errorf("cannot read the unmanaged cluster's CA, which kubeadm keeps in /etc/kubernetes/pki/etcd: %w", err)
	}
	files, err := unmanaged.readCAFiles(clientCAName)
	if err != nil {
		return nil, err
	}
	if err := f.checkNoOtherCA(files.Key); err != nil {
		return nil, err
	}
	if err := atomicfile.MkdirAll(dir, dirMode); err != nil {
		return nil, err
	}
	// Write the member CA first: without it, the directory would appear to be complete.
	for _, name := range []string{memberCAName, clientCAName} {
		if err := createIfMissing(f.keyPath(name), keyMode, func() ([]byte, error) { return []byte(files.Key), nil }); err != nil {
			return nil, err
		}
		if err := createIfMissing(f.certPath(name), publicMode, func() ([]byte, error) { return []byte(files.Bundle), nil }); err != nil {
			return nil, err
		}
	}
	return Init(dir, now)
}

// checkNoOtherCA fails unless the directory has no CA, or an earlier run started it with key.
func (f pkiDir) checkNoOtherCA(key string) error {
	if isMissing(f.keyPath(memberCAName)) && isMissing(f.keyPath(clientCAName)) && isMissing(f.certPath(clientCAName)) {
		return nil
	}
	if existingKey, err := readText(f.keyPath(memberCAName)); err != nil || string(existingKey) != key {
		return fmt.Errorf("%s already has a CA, so nothing was changed: give --pki a new directory", f)
	}
	return nil
}
