package digitalocean

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/digitalocean/godo"
	"golang.org/x/sync/errgroup"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/hosted"
)

const (
	minTTL = 30
	// maxTextLength leaves room for the quotes within DigitalOcean's 512 characters.
	maxTextLength = 500
)

// stage orders a change's sets so that an interruption at any point is safe.
type stage int

const (
	// The cluster record comes first: it prevents a second bootstrap, and writes from a lower generation.
	stageRecord stage = iota
	// A name gets its address before an SRV value targets it, and keeps the address until no SRV value does.
	stageAddresses
	stageServices
	stageRetiredAddresses
	// The agents' SRV set proves that Quorate owns a slot's name and may delete it, so it is updated last.
	stageAgents
	stageCount
)

func selectStage(set cluster.RecordSet) stage {
	switch {
	case set.Type == cluster.TypeTXT:
		return stageRecord
	case set.Type == cluster.TypeSRV && strings.HasPrefix(set.Name, "_quorate"):
		return stageAgents
	case set.Type == cluster.TypeSRV:
		return stageServices
	case len(set.Values) == 0:
		return stageRetiredAddresses
	}
	return stageAddresses
}

// Apply reads the guard, and then writes stage by stage. After a failure, the next change resumes from the partial
// state.
func (p *provider) Apply(ctx context.Context, change dns.Change) error {
	keys, err := hosted.ValidateChange(change)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(change.Sets, hasUnsupportedText); i >= 0 {
		return dns.NewRejectedError("DigitalOcean cannot hold the TXT value of %s: it takes 1 to %d printable ASCII characters, with no backslash", change.Sets[i].Name, maxTextLength)
	}
	records, err := p.listRecords(ctx, keys)
	if err != nil {
		return p.messages.WrapError(err)
	}
	if guard := change.Guard; guard != nil && !guard.HasSameValues(toRecordSet(guard.RecordKey, records[guard.RecordKey])) {
		return dns.ErrConflict
	}
	for currentStage := range stageCount {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxConcurrentCalls)
		for _, set := range change.Sets {
			if selectStage(set) == currentStage {
				group.Go(func() error { return p.replaceSet(ctx, set, records[set.RecordKey]) })
			}
		}
		if err := group.Wait(); err != nil {
			return p.wrapWriteError(err)
		}
	}
	return nil
}

// wrapWriteError wraps err. A 404 means that the record was deleted concurrently, so it is not marked with
// dns.ErrRejected.
func (p *provider) wrapWriteError(err error) error {
	if sdk.ParseError(err).Status == http.StatusNotFound {
		return fmt.Errorf("%s: someone else deleted a record while it was being changed", p.messages.Zone)
	}
	return p.messages.WrapError(err)
}

func hasUnsupportedText(set cluster.RecordSet) bool {
	return set.Type == cluster.TypeTXT && slices.ContainsFunc(set.Values, func(text string) bool {
		return text == "" || len(text) > maxTextLength || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' })
	})
}

// replaceSet edits records in place where possible, so that a name is never missing, and never has two values where it
// should have one.
func (p *provider) replaceSet(ctx context.Context, set cluster.RecordSet, records []record) error {
	set.TTL = max(set.TTL, minTTL)
	originals, duplicates := splitDuplicates(records)
	// Duplicates are never reused, since another agent may be about to delete them.
	for _, duplicate := range duplicates {
		if err := p.deleteRecord(ctx, set.RecordKey, duplicate); err != nil {
			return err
		}
	}
	surplus := slices.DeleteFunc(slices.Clone(originals), func(r record) bool { return slices.Contains(set.Values, r.value) })
	for _, value := range set.Values {
		var err error
		switch i := slices.IndexFunc(originals, func(r record) bool { return r.value == value }); {
		case i >= 0 && originals[i].ttl == set.TTL:
		case i >= 0:
			err = p.editRecord(ctx, originals[i], set, value)
		case len(surplus) > 0:
			err, surplus = p.editRecord(ctx, surplus[0], set, value), surplus[1:]
		default:
			err = p.createRecord(ctx, set, value)
		}
		if err != nil {
			return err
		}
	}
	for _, r := range surplus {
		if err := p.deleteRecord(ctx, set.RecordKey, r); err != nil {
			return err
		}
	}
	return nil
}

// createRecord adds value to set. Before a retry, it checks whether the failed call took effect.
func (p *provider) createRecord(ctx context.Context, set cluster.RecordSet, value string) error {
	defer p.invalidateName(set.Name)
	var failure error
	_, err := sdk.Retry(ctx, func() (none struct{}, _ error) {
		if failure != nil && !sdk.ParseError(failure).IsThrottled() {
			found, err := p.listName(ctx, set.Name)
			if err != nil || slices.Contains(toRecordSet(set.RecordKey, p.groupRecords(found)[set.RecordKey]).Values, value) {
				return none, err
			}
		}
		failure = p.callOnce(func() (response *godo.Response, err error) {
			_, response, err = p.domains.CreateRecord(ctx, p.zone, p.newEditRequest(set, value))
			return response, err
		})
		return none, failure
	})
	return err
}

func (p *provider) editRecord(ctx context.Context, r record, set cluster.RecordSet, value string) error {
	defer p.invalidateName(set.Name)
	return p.callWithRetry(ctx, func() (response *godo.Response, err error) {
		_, response, err = p.domains.EditRecord(ctx, p.zone, r.id, p.newEditRequest(set, value))
		return response, err
	})
}

func (p *provider) deleteRecord(ctx context.Context, key cluster.RecordKey, r record) error {
	defer p.invalidateName(key.Name)
	err := p.callWithRetry(ctx, func() (*godo.Response, error) { return p.domains.DeleteRecord(ctx, p.zone, r.id) })
	if err != nil && sdk.ParseError(err).Status == http.StatusNotFound {
		return nil
	}
	return err
}

func (p *provider) newEditRequest(set cluster.RecordSet, value string) *godo.DomainRecordEditRequest {
	request := &godo.DomainRecordEditRequest{Type: string(set.Type), Name: p.relativeName(set.Name), TTL: int(set.TTL), Data: value}
	if set.Type == cluster.TypeSRV {
		// Apply has checked the value.
		_, _ = fmt.Sscan(value, &request.Priority, &request.Weight, &request.Port, &request.Data)
		request.Data = strings.TrimSuffix(request.Data, ".") + "."
	}
	return request
}
