package cluster

import "testing"

func TestIdentityRelationTo(t *testing.T) {
	own := Identity{"a", 2, 0xc2}
	inverse := map[Relation]Relation{Same: Same, Older: Newer, Newer: Older, Conflicting: Conflicting, Foreign: Foreign}
	for other, want := range map[Identity]Relation{
		own:            Same,
		{"a", 1, 0xc1}: Older,
		{"a", 3, 0xc3}: Newer,
		{"a", 2, 0xc3}: Conflicting,
		{"a", 3, 0xc2}: Conflicting,
		{"b", 2, 0xc2}: Conflicting,
		{"b", 1, 0xc1}: Foreign,
		{"b", 3, 0xc3}: Foreign,
		{}:             Foreign,
	} {
		if got := other.RelationTo(own); got != want {
			t.Errorf("%+v.RelationTo(%+v) = %d, want %d", other, own, got, want)
		}
		if got := own.RelationTo(other); got != inverse[want] {
			t.Errorf("%+v.RelationTo(%+v) = %d, want %d", own, other, got, inverse[want])
		}
	}
	if (Identity{}).Is(Identity{}) {
		t.Error("two zero identities are the same cluster")
	}
}

func TestIdentityWithFlippedBitIsNeverNewer(t *testing.T) {
	own := Identity{"a", 1, 0xc1}
	for bit := range 64 {
		for _, damaged := range []Identity{{own.Lineage, own.Generation ^ 1<<bit, own.ClusterID}, {own.Lineage, own.Generation, own.ClusterID ^ 1<<bit}} {
			if got := damaged.RelationTo(own); got != Conflicting {
				t.Errorf("%+v.RelationTo(%+v) = %d, want Conflicting", damaged, own, got)
			}
		}
	}
}
