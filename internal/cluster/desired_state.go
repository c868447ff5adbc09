package cluster

import (
	"cmp"
	"slices"
)

// DesiredState is the settings that operators have requested. Each field has its own version, so that a request to an
// outdated agent cannot restore old values of the other fields.
type DesiredState struct {
	Size         int          `json:"size"`
	SizeVersion  FieldVersion `json:"sizeEdit"`
	Paused       bool         `json:"paused,omitempty"`
	PauseVersion FieldVersion `json:"pauseEdit"`
	// Replacements are the latest replacement requests. A request is pending while its member is in the member list.
	Replacements          []Replacement  `json:"replacements,omitempty"`
	ReplaceVersion        FieldVersion   `json:"replaceEdit"`
	RollingRestart        RollingRestart `json:"round,omitzero"`
	RollingRestartVersion FieldVersion   `json:"roundEdit,omitzero"`
	// Adoption is nil in a cluster that Quorate bootstrapped.
	Adoption        *Adoption    `json:"adoption,omitempty"`
	AdoptionVersion FieldVersion `json:"adoptionEdit,omitzero"`
	// DisplacedBy is the cluster that rejected this cluster's takeover of the DNS names or the backup store.
	// While it is set, the agents start no further takeover check.
	DisplacedBy      ID           `json:"displacedBy,omitempty"`
	DisplacedVersion FieldVersion `json:"displacedEdit,omitzero"`
}

// FieldVersion is the version of one field of a DesiredState.
type FieldVersion struct {
	Version uint64 `json:"version"`
	// Author breaks the tie between two changes with the same Version.
	Author DiskID `json:"author,omitempty"`
}

// Next returns the version of the next change, made by author.
func (e FieldVersion) Next(author DiskID) FieldVersion { return FieldVersion{e.Version + 1, author} }

func (e FieldVersion) isNewerThan(other FieldVersion) bool {
	return cmp.Or(cmp.Compare(e.Version, other.Version), cmp.Compare(e.Author, other.Author)) > 0
}

// Replacement requests the removal of Member, and forbids Disk to take Slot again.
type Replacement struct {
	Member ID     `json:"member"`
	Slot   Slot   `json:"slot"`
	Disk   DiskID `json:"disk,omitempty"`
}

// Merge returns the newer value of each field of i and other.
func (i DesiredState) Merge(other DesiredState) DesiredState {
	if other.SizeVersion.isNewerThan(i.SizeVersion) {
		i.Size, i.SizeVersion = other.Size, other.SizeVersion
	}
	if other.PauseVersion.isNewerThan(i.PauseVersion) {
		i.Paused, i.PauseVersion = other.Paused, other.PauseVersion
	}
	if other.ReplaceVersion.isNewerThan(i.ReplaceVersion) {
		i.Replacements, i.ReplaceVersion = other.Replacements, other.ReplaceVersion
	}
	if other.DisplacedVersion.isNewerThan(i.DisplacedVersion) {
		i.DisplacedBy, i.DisplacedVersion = other.DisplacedBy, other.DisplacedVersion
	}
	if other.AdoptionVersion.isNewerThan(i.AdoptionVersion) {
		i.Adoption, i.AdoptionVersion = other.Adoption, other.AdoptionVersion
	}
	if other.RollingRestartVersion.isNewerThan(i.RollingRestartVersion) {
		i.RollingRestart, i.RollingRestartVersion = other.RollingRestart, other.RollingRestartVersion
	}
	return i
}

// IsReplacementRequested reports whether an operator has requested the replacement of member.
func (i DesiredState) IsReplacementRequested(member ID) bool {
	return slices.ContainsFunc(i.Replacements, func(r Replacement) bool { return r.Member == member })
}

// IsSlotRevoked reports whether an operator has revoked slot from disk.
func (i DesiredState) IsSlotRevoked(disk DiskID, slot Slot) bool {
	return slices.ContainsFunc(i.Replacements, func(r Replacement) bool { return r.Disk == disk && r.Slot == slot })
}

// IsAnySlotRevoked reports whether an operator has revoked any slot from disk.
func (i DesiredState) IsAnySlotRevoked(disk DiskID) bool {
	return slices.ContainsFunc(i.Replacements, func(r Replacement) bool { return r.Disk == disk })
}
