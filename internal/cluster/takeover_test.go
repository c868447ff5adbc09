package cluster

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// The texts are stored formats: every later release must read them.
func TestOwnerTextRoundTrip(t *testing.T) {
	const text = "v=quorate1 generation=2 lineage=first cluster=c1d poll=4s channels=dns,store voters=a.b.c,d.."
	want := Owner{Identity{"first", 2, 0xc1d}, 4 * time.Second, []Channel{ChannelDNS, ChannelStore}, []LocationDigest{{"a", "b", "c"}, {Addr: "d"}}}
	if got := ParseOwner(text + " later=field"); !reflect.DeepEqual(got, &want) || want.String() != text {
		t.Fatalf("got %+v and %q, want %+v and %q", got, want.String(), want, text)
	}
	for valid, invalid := range map[string]string{"quorate1": "quorate2", "generation=2": "", "c1d": "xyz", "4s": "0s", "a.b.c": "a"} {
		if got := ParseOwner(strings.Replace(text, valid, invalid, 1)); got != nil {
			t.Errorf("with %q for %q: got %+v, want nil", invalid, valid, got)
		}
	}
	largest := Owner{Identity{"12345678", 1<<32 - 1, 1<<64 - 1}, 100 * time.Second, want.Channels, slices.Repeat([]LocationDigest{{"12345", "12345", "12345"}}, MaxSize)}
	if len(largest.String()) > 255 {
		t.Errorf("%s does not fit in one TXT string", largest)
	}
}

func TestTakeoverRequestTextRoundTrip(t *testing.T) {
	const text = "v=quorate1 request=abc machine=2001:db8::1 rejected-by=c1d"
	want := TakeoverRequest{ID: "abc", Machine: "2001:db8::1", RejectedBy: 0xc1d}
	if got := ParseTakeoverRequest(text); !reflect.DeepEqual(got, &want) || want.String() != text {
		t.Fatalf("got %+v and %q, want %+v and %q", got, want.String(), want, text)
	}
	if got := ParseTakeoverRequest(strings.TrimSuffix(text, "c1d")); got != nil {
		t.Errorf("a truncated text gave %+v, want nil", got)
	}
}
