package cluster

// Identity identifies one cluster. Records, backups, recovery candidates and agents' states all have one.
// RelationTo is the only function that compares its fields.
type Identity struct {
	Lineage    string     `json:"lineage"`
	Generation Generation `json:"generation"`
	ClusterID  ID         `json:"clusterID"`
}

// Relation is how one Identity relates to another.
type Relation int

const (
	// Foreign is a cluster of another lineage, or an unknown one. Neither replaces the other.
	Foreign Relation = iota
	// Same is the same cluster.
	Same
	// Older is a cluster that the other has replaced.
	Older
	// Newer is a cluster that has replaced the other.
	Newer
	// Conflicting is a second cluster in the same generation, or an identity that contradicts the other.
	Conflicting
)

// RelationTo returns what i is to other: Newer means that i replaces other.
//
// Each generation has a new cluster ID. So an identity that has the cluster ID of other, and differs in another
// field, is damaged and never Newer. That keeps one flipped bit in a generation from stopping healthy members.
func (i Identity) RelationTo(other Identity) Relation {
	switch {
	case i.IsZero(), other.IsZero():
		return Foreign
	case i == other:
		return Same
	case i.ClusterID == other.ClusterID:
		return Conflicting
	case i.Lineage != other.Lineage:
		return Foreign
	case i.Generation < other.Generation:
		return Older
	case i.Generation > other.Generation:
		return Newer
	}
	return Conflicting
}

// Is reports whether i and other are the Same cluster.
func (i Identity) Is(other Identity) bool { return i.RelationTo(other) == Same }

// IsZero reports whether i identifies no cluster.
func (i Identity) IsZero() bool { return i == Identity{} }

// Identity returns the identity of the record's cluster.
func (r Record) Identity() Identity { return Identity{r.Lineage, r.Generation, r.ClusterID} }

// Identity returns the identity of the cluster that the backup was taken from. It is zero for a plain snapshot.
func (b Backup) Identity() Identity { return Identity{b.Lineage, b.Generation, b.ClusterID} }

// Identity returns the identity of the cluster in ClusterState, or the zero Identity if there is none.
func (d PersistentState) Identity() Identity {
	if d.ClusterState == nil {
		return Identity{}
	}
	return d.ClusterState.Record.Identity()
}
