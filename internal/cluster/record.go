package cluster

import (
	"fmt"
	"strconv"
	"strings"
)

// recordFormat is the version of the cluster record's text.
const recordFormat = "quorate1"

// RecordState is the state of a generation's bootstrap.
type RecordState string

const (
	// RecordProposed is a bootstrap that another proposal may still replace.
	RecordProposed RecordState = "proposed"
	// RecordCommitted is a bootstrap that is final. Only a higher generation replaces it.
	RecordCommitted RecordState = "committed"
)

// Record is the cluster record: the only state of a cluster that is stored outside its disks.
type Record struct {
	Generation Generation  `json:"generation"`
	State      RecordState `json:"state"`
	// Lineage is shared by a first bootstrap and the generations that replace it. Generations of different lineages are
	// not comparable, and neither replaces the other.
	Lineage string `json:"lineage"`
	// Token, Size and InitialDisks are the bootstrap plan. InitialDisks are in slot order.
	Token        string   `json:"token"`
	Size         int      `json:"size"`
	InitialDisks []DiskID `json:"founders"`
	ClusterID    ID       `json:"clusterID"`
	// FirstSlot is set for a generation that starts from existing data. It is the slot of the first initial member,
	// which may be the only one.
	FirstSlot *Slot `json:"seed,omitempty"`
	// Isolated is set for a cluster that never writes DNS records or backups.
	Isolated bool `json:"isolated,omitempty"`
}

// IsCommitted reports whether r is not nil and its State is RecordCommitted.
func (r *Record) IsCommitted() bool { return r != nil && r.State == RecordCommitted }

// ListImageSlots returns the slots of the initial members that start from a RestoreImage.
func (r Record) ListImageSlots() []Slot {
	if r.FirstSlot == nil {
		return nil
	}
	slots := make([]Slot, len(r.InitialDisks))
	for i := range slots {
		slots[i] = *r.FirstSlot + Slot(i)
	}
	return slots
}

// String is the record as one TXT value. It fits in one 255-byte string.
func (r Record) String() string {
	initialDisks := make([]string, len(r.InitialDisks))
	for i, disk := range r.InitialDisks {
		initialDisks[i] = string(disk)
	}
	text := fmt.Sprintf("v=%s generation=%d lineage=%s state=%s token=%s size=%d founders=%s cluster=%s",
		recordFormat, r.Generation, r.Lineage, r.State, r.Token, r.Size, strings.Join(initialDisks, ","), r.ClusterID)
	if r.FirstSlot != nil {
		text += fmt.Sprintf(" seed=%d", *r.FirstSlot)
	}
	return text
}

// ParseRecord parses the text of Record.String. It skips unknown fields, so that a later release can add some.
func ParseRecord(text string) (Record, error) {
	fields := parseFields(text)
	if fields["v"] != recordFormat {
		return Record{}, fmt.Errorf("%q is not a cluster record in format %s", text, recordFormat)
	}
	invalidField := func(field string) (Record, error) {
		return Record{}, fmt.Errorf("the cluster record %q has no valid %s", text, field)
	}
	generation, err := strconv.ParseUint(fields["generation"], 10, 64)
	if err != nil || generation == 0 {
		return invalidField("generation")
	}
	r := Record{Generation: Generation(generation), Lineage: fields["lineage"], State: RecordState(fields["state"]), Token: fields["token"]}
	if r.State != RecordProposed && r.State != RecordCommitted {
		return invalidField("state")
	}
	for disk := range strings.SplitSeq(fields["founders"], ",") {
		r.InitialDisks = append(r.InitialDisks, DiskID(disk))
	}
	r.Size, err = strconv.Atoi(fields["size"])
	if err != nil || CheckSize(r.Size) != nil || r.Token == "" || r.InitialDisks[0] == "" || len(r.InitialDisks) > r.Size {
		return invalidField("founding plan")
	}
	if r.ClusterID.UnmarshalText([]byte(fields["cluster"])) != nil {
		return invalidField("cluster ID")
	}
	if text, isRestored := fields["seed"]; isRestored {
		slot, err := strconv.Atoi(text)
		if err != nil || slot < 0 || slot > r.Size-len(r.InitialDisks) {
			return invalidField("seed")
		}
		r.FirstSlot = new(Slot(slot))
	}
	return r, nil
}
