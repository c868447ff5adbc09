package lab

import (
	"errors"
	"testing"
)

func TestTrafficAllowsFailuresOnlyAcrossTerms(t *testing.T) {
	failure := Write{Err: errors.New("raft proposal dropped")}
	writes := []Write{{Term: 2}, failure, failure, {Term: 3}, {Term: 3}}
	if unexpected := findFailuresWithinTerm(writes); len(unexpected) != 0 {
		t.Error(unexpected)
	}
	if unexpected := findFailuresWithinTerm(append(writes, failure, Write{Term: 3}, Write{Term: 4}, failure)); len(unexpected) != 2 {
		t.Error(unexpected)
	}
}
