package cluster

import (
	"cmp"
	"encoding/json"
)

// Purpose is why a voter goes out of service.
type Purpose string

// The purposes of a DisruptionPermit.
const (
	PurposeRestart    Purpose = "restart"
	PurposeDefragment Purpose = "defragment"
	PurposeRemove     Purpose = "remove"
	PurposeMoveVolume Purpose = "move-volume"
	PurposeEvictPod   Purpose = "evict-pod"
)

// DisruptionPermit allows one voter to go out of service. The leader's agent grants one at a time, so that quorum
// holds. A permit names the Run that may end, so it can be used only once.
type DisruptionPermit struct {
	Run
	Purpose Purpose
}

// permitJSON is the encoding of a permit. Restart and defragment have no purpose key in any protocol version.
type permitJSON struct {
	Run
	Defragment bool    `json:"defragment,omitempty"`
	Purpose    Purpose `json:"purpose,omitempty"`
}

// MarshalJSON encodes the permit for a report.
func (p DisruptionPermit) MarshalJSON() ([]byte, error) {
	encoded := permitJSON{Run: p.Run, Defragment: p.Purpose == PurposeDefragment}
	if p.Purpose != PurposeRestart && p.Purpose != PurposeDefragment {
		encoded.Purpose = p.Purpose
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON decodes what MarshalJSON wrote.
func (p *DisruptionPermit) UnmarshalJSON(text []byte) error {
	var encoded permitJSON
	err := json.Unmarshal(text, &encoded)
	*p = DisruptionPermit{Run: encoded.Run, Purpose: cmp.Or(encoded.Purpose, PurposeRestart)}
	if encoded.Defragment {
		p.Purpose = PurposeDefragment
	}
	return err
}

// Permit returns the permit that the agent currently grants, or nil. A permit with PurposeRemove has no run ID:
// it keeps every run of its member stopped for as long as it is granted.
func (r *Report) Permit() *DisruptionPermit {
	if r.StopMember != 0 {
		return &DisruptionPermit{Run: Run{Member: r.StopMember}, Purpose: PurposeRemove}
	}
	return r.Maintenance.GrantedPermit
}

// SetPermit stores the permit that the agent grants. permit may be nil.
func (r *Report) SetPermit(permit *DisruptionPermit) {
	r.StopMember, r.Maintenance.GrantedPermit = 0, permit
	if permit != nil && permit.Purpose == PurposeRemove {
		r.StopMember, r.Maintenance.GrantedPermit = permit.Member, nil
	}
}
