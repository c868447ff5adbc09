package cluster

import (
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/reason"
)

// Channel is a medium that a live cluster shares with machines that cannot reach it.
type Channel string

// The channels of the takeover check.
const (
	ChannelDNS   Channel = "dns"
	ChannelStore Channel = "store"
)

// Document names one of the two texts that each Channel holds.
type Document string

const (
	// DocumentOwner holds an Owner.
	DocumentOwner Document = "owner"
	// DocumentTakeover holds a TakeoverRequest.
	DocumentTakeover Document = "takeover"
)

// DocumentKey returns the key of the TXT record that holds document on ChannelDNS.
func (n Naming) DocumentKey(document Document) RecordKey {
	return RecordKey{"_" + string(document) + "." + n.RecordName(), TypeTXT}
}

// Owner is published by the cluster that uses a Channel. It says where the cluster runs, and that it polls for a TakeoverRequest.
type Owner struct {
	Identity     Identity
	PollInterval time.Duration
	// Channels are all the channels that the cluster polls.
	Channels []Channel
	Voters   []LocationDigest
}

// LocationDigest is a voter's address, instance and volume as short hashes, so that seven fit in one TXT string.
// Instance and Volume are empty if the voter has none.
type LocationDigest struct{ Addr, Instance, Volume string }

// NewLocationDigest hashes a machine's address and placement.
func NewLocationDigest(machine Machine, placement Placement) LocationDigest {
	return LocationDigest{ShortHash(machine.String()), ShortHash(string(placement.Instance)), ShortHash(string(placement.Volume))}
}

// ShortHash returns at most five letters and digits for text, or "" if text is empty.
func ShortHash(text string) string {
	if text == "" {
		return ""
	}
	const limit = 36 * 36 * 36 * 36 * 36
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text)) // it never fails
	return strconv.FormatUint(hash.Sum64()%limit, 36)
}

// String returns the text of DocumentOwner.
func (o Owner) String() string {
	var channels, voters []string
	for _, channel := range o.Channels {
		channels = append(channels, string(channel))
	}
	for _, voter := range o.Voters {
		voters = append(voters, voter.Addr+"."+voter.Instance+"."+voter.Volume)
	}
	return fmt.Sprintf("v=%s generation=%d lineage=%s cluster=%s poll=%s channels=%s voters=%s", recordFormat,
		o.Identity.Generation, o.Identity.Lineage, o.Identity.ClusterID, o.PollInterval, strings.Join(channels, ","), strings.Join(voters, ","))
}

// ParseOwner parses the text of Owner.String. It returns nil for any other text.
func ParseOwner(text string) *Owner {
	fields := parseFields(text)
	o := Owner{Identity: Identity{Lineage: fields["lineage"]}}
	generation, generationErr := strconv.ParseUint(fields["generation"], 10, 64)
	interval, intervalErr := time.ParseDuration(fields["poll"])
	idErr := o.Identity.ClusterID.UnmarshalText([]byte(fields["cluster"]))
	if fields["v"] != recordFormat || errors.Join(generationErr, intervalErr, idErr) != nil || interval <= 0 {
		return nil
	}
	o.Identity.Generation, o.PollInterval = Generation(generation), interval
	for channel := range strings.SplitSeq(fields["channels"], ",") {
		o.Channels = append(o.Channels, Channel(channel))
	}
	for voter := range strings.SplitSeq(fields["voters"], ",") {
		parts := strings.Split(voter, ".")
		if len(parts) != 3 {
			return nil
		}
		o.Voters = append(o.Voters, LocationDigest{parts[0], parts[1], parts[2]})
	}
	return &o
}

// TakeoverRequest asks the Owner of a Channel to show that it is alive. The owner rejects the request by writing
// it back with RejectedBy set.
type TakeoverRequest struct {
	// ID is random, and new for each check.
	ID string
	// Machine is the address of the requesting agent.
	Machine    string
	RejectedBy ID
}

// String returns the text of DocumentTakeover.
func (r TakeoverRequest) String() string {
	return fmt.Sprintf("v=%s request=%s machine=%s rejected-by=%s", recordFormat, r.ID, r.Machine, r.RejectedBy)
}

// ParseTakeoverRequest parses the text of TakeoverRequest.String. It returns nil for any other text.
func ParseTakeoverRequest(text string) *TakeoverRequest {
	fields := parseFields(text)
	r := TakeoverRequest{ID: fields["request"], Machine: fields["machine"]}
	if fields["v"] != recordFormat || r.ID == "" || r.RejectedBy.UnmarshalText([]byte(fields["rejected-by"])) != nil {
		return nil
	}
	return &r
}

// parseFields splits text into its space-separated key=value fields.
func parseFields(text string) map[string]string {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	return fields
}

// Takeover is an agent's part in the takeover check.
type Takeover struct {
	// StoreBlocker is why the cluster must not write to the backup store now. Only the leader's agent sets it.
	StoreBlocker reason.Reason `json:"storeBlocker,omitzero"`
	// OwnerGeneration is the highest generation that the agent has found in an Owner document during a Change.
	// The next Change must outrank it.
	OwnerGeneration Generation `json:"ownerGeneration,omitempty"`
	// Warning describes a request that this cluster rejected recently.
	Warning reason.Reason `json:"warning,omitzero"`
}
