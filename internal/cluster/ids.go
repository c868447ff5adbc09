package cluster

import (
	"fmt"
	"strconv"
)

// ID is an etcd member ID or cluster ID. It is written in hexadecimal, as etcdctl does,
// which also keeps all 64 bits through JSON tools. Zero means unknown.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes the ID in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads a hexadecimal ID.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not a hexadecimal etcd ID", text)
	}
	*id = ID(n)
	return nil
}

// DiskID is the random ID that an agent gives a data directory at first use. A wiped directory gets a new one.
type DiskID string

// Generation numbers the successive clusters under one domain, from 1. State with a lower generation is obsolete.
type Generation uint64
