// Package reason defines the typed causes that decisions return. Code branches on a Code, never on text.
// Package plan/messages renders a Reason for people.
package reason

import (
	"slices"
	"time"
)

// Code identifies one kind of reason. The values appear in `quorate status -o json`.
type Code string

// Args are the values that a reason's message refers to. Each Code uses a subset.
type Args struct {
	// Member and Other are member names. Machine is an address.
	Member  string `json:"member,omitempty"`
	Other   string `json:"other,omitempty"`
	Machine string `json:"machine,omitempty"`
	// ID is a cluster ID or a member ID.
	ID string `json:"id,omitempty"`
	// Name is the name of anything else: a DNS record, volume, zone, backup or flag.
	Name string `json:"name,omitempty"`
	// Version is the etcd version in question, and Required the one that it is compared with.
	Version  string `json:"version,omitempty"`
	Required string `json:"required,omitempty"`
	// Detail is text from outside the core, such as an I/O error. No decision reads it.
	Detail     string        `json:"detail,omitempty"`
	Count      int           `json:"count,omitempty"`
	Total      int           `json:"total,omitempty"`
	Needed     int           `json:"needed,omitempty"`
	Generation uint64        `json:"generation,omitempty"`
	Revision   int64         `json:"revision,omitempty"`
	Duration   time.Duration `json:"duration,omitempty"`
}

// Reason is a Code with its arguments and nested causes. The zero value means that there is no reason.
type Reason struct {
	Code   Code     `json:"code"`
	Args   Args     `json:"args,omitzero"`
	Causes []Reason `json:"causes,omitempty"`
}

// None is the zero Reason.
var None Reason

// New returns a Reason with code c and no arguments. Zero causes are omitted.
func (c Code) New(causes ...Reason) Reason { return c.With(Args{}, causes...) }

// With returns a Reason with code c and args. Zero causes are omitted.
func (c Code) With(args Args, causes ...Reason) Reason {
	r := Reason{Code: c, Args: args}
	for _, cause := range causes {
		if cause.IsSet() {
			r.Causes = append(r.Causes, cause)
		}
	}
	return r
}

// IsSet reports whether r is not the zero Reason.
func (r Reason) IsSet() bool { return r.Code != "" }

// Find returns r or the first nested cause that has code, or the zero Reason.
func (r Reason) Find(code Code) Reason {
	if r.Code == code {
		return r
	}
	for _, cause := range r.Causes {
		if found := cause.Find(code); found.IsSet() {
			return found
		}
	}
	return None
}

// Has reports whether r or a nested cause has any of codes.
func (r Reason) Has(codes ...Code) bool {
	return slices.ContainsFunc(codes, func(code Code) bool { return r.Find(code).IsSet() })
}

// First returns the first of reasons that is set, or the zero Reason.
func First(reasons ...Reason) Reason {
	for _, r := range reasons {
		if r.IsSet() {
			return r
		}
	}
	return None
}

// Join returns main followed by each of remarks that is set.
func Join(main Reason, remarks ...Reason) Reason {
	if !slices.ContainsFunc(remarks, Reason.IsSet) {
		return main
	}
	return Sequence.New(append([]Reason{main}, remarks...)...)
}

// External wraps the text of an I/O error. It returns the zero Reason for empty text.
func External(text string) Reason {
	if text == "" {
		return None
	}
	return ExternalError.With(Args{Detail: text})
}
