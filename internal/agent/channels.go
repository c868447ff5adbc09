package agent

import (
	"context"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
)

// syncChannel writes and reads the documents of the takeover check.
func (a *agent) syncChannel(ctx context.Context, s step.SyncChannel) plan.ChannelSynced {
	write, read := a.writeZoneDocument, a.readZoneDocuments
	if s.Channel == cluster.ChannelStore {
		write, read = a.Store().WriteDocument, a.readStoreDocuments
	}
	result := takeover.Result{Channel: s.Channel}
	if s.Write != "" {
		writeCtx, cancel := context.WithTimeout(ctx, takeover.WriteTimeout)
		defer cancel()
		result.WriteFailure = errorText(write(writeCtx, s.Write, s.Text))
	}
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	var err error
	result.ReadAt = time.Now()
	result.Documents, err = read(ctx, s.Read)
	result.ReadFailure = errorText(err)
	a.metrics.countStep(s, err)
	return plan.ChannelSynced{Result: result}
}

func (a *agent) writeZoneDocument(ctx context.Context, document cluster.Document, text string) error {
	set := cluster.RecordSet{RecordKey: a.Config.Naming.DocumentKey(document), TTL: uint32(a.Config.TTL.Seconds()), Values: []string{text}}
	return a.Config.Provider.Apply(ctx, dns.Change{Sets: []cluster.RecordSet{set}})
}

func (a *agent) readZoneDocuments(ctx context.Context, documents []cluster.Document) (map[cluster.Document]string, error) {
	keys := make([]cluster.RecordKey, len(documents))
	for i, document := range documents {
		keys[i] = a.Config.Naming.DocumentKey(document)
	}
	sets, err := a.Config.Provider.Read(ctx, keys)
	texts := map[cluster.Document]string{}
	for i, set := range sets {
		// A provider without atomic changes may show a request beside its rejection, which sorts last.
		if len(set.Values) > 0 {
			texts[documents[i]] = slices.Max(set.Values)
		}
	}
	return texts, err
}

func (a *agent) readStoreDocuments(ctx context.Context, documents []cluster.Document) (texts map[cluster.Document]string, err error) {
	texts = map[cluster.Document]string{}
	for _, document := range documents {
		if texts[document], err = a.Store().ReadDocument(ctx, document); err != nil {
			return nil, err
		}
	}
	return texts, nil
}
