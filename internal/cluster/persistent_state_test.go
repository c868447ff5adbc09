package cluster

import "testing"

func TestPersistentStateValidateRejectsDamage(t *testing.T) {
	for name, damage := range map[string]func(*PersistentState){
		"none":                      func(*PersistentState) {},
		"flipped generation":        func(s *PersistentState) { s.Generation = 3 },
		"flipped record generation": func(s *PersistentState) { s.ClusterState.Record.Generation = 3 },
		"zero generation":           func(s *PersistentState) { *s = PersistentState{ID: "disk"} },
		"no disk ID":                func(s *PersistentState) { s.ID = "" },
		"no cluster state":          func(s *PersistentState) { s.ClusterState = nil },
		"even size":                 func(s *PersistentState) { s.ClusterState.Desired.Size = 2 },
		"no token":                  func(s *PersistentState) { s.ClusterState.Record.Token = "" },
		"too many initial disks":    func(s *PersistentState) { s.ClusterState.Record.InitialDisks = make([]DiskID, MaxSize+1) },
	} {
		record := Record{Generation: 1, Token: "token", Size: 3, InitialDisks: []DiskID{"disk"}}
		state := PersistentState{ID: "disk", Generation: 1, Assignment: &Assignment{Member: 1}, ClusterState: NewState(DefaultNaming("a.test"), record)}
		damage(&state)
		if err := state.Validate(); (err == nil) != (name == "none") {
			t.Errorf("%s: Validate returned %v", name, err)
		}
	}
}
