package cluster

import (
	"encoding/json"
	"errors"
	"testing"
)

func TestPermitSurvivesReportEncoding(t *testing.T) {
	for _, purpose := range []Purpose{PurposeRestart, PurposeDefragment, PurposeRemove, PurposeMoveVolume, PurposeEvictPod} {
		want := DisruptionPermit{Member: 1, ID: "run", Purpose: purpose}
		if purpose == PurposeRemove {
			want.ID = ""
		}
		var sent, received Report
		sent.SetPermit(&want)
		text, err := json.Marshal(sent)
		if err := errors.Join(err, json.Unmarshal(text, &received)); err != nil {
			t.Fatal(err)
		}
		if got := received.Permit(); got == nil || *got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
