package host

import (
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzPeers(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		peers, err := ParsePeers([]string{text}, 2382)
		if err != nil {
			return
		}
		var spelled []string
		for _, peer := range peers {
			spelled = append(spelled, net.JoinHostPort(peer.Host, strconv.Itoa(int(peer.Port))))
		}
		if again, err := ParsePeers(spelled, 1); err != nil || !slices.Equal(again, peers) {
			t.Fatalf("%v came back as %v, %v", peers, again, err)
		}
	}, "192.0.2.1 Etcd-B.example.test.:12382", "[2001:db8::3]:1 [2001:DB8::4] ::1", "https://a.test", "10.0.0")
}
