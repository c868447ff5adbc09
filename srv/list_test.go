package srv_test

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/srv"
)

func TestParse(t *testing.T) {
	for input, want := range map[string]string{
		"srv://etcd.example.test":                 "srv://etcd.example.test",
		" SRV://Etcd.Example.Test./ ":             "srv://etcd.example.test",
		"srv://example.test./Prod":                "srv://example.test/prod",
		"srv://a.test,srv://A.test.":              "srv://a.test",
		"https://A.test.:1/, b.test:2,\r\nc_1,,":  "https://a.test:1,b.test:2,c_1:2379",
		"::1,[::1]:5,http://[fe80::1%25eth0]:7":   "[::1]:2379,[::1]:5,http://[fe80::1%25eth0]:7",
		"10.0.0.1,srv://a.test,http://10.0.0.2:9": "srv://a.test,10.0.0.1:2379,http://10.0.0.2:9",
	} {
		list, err := srv.Parse(input)
		if err != nil || list.String() != want {
			t.Errorf("Parse(%q) = %s, %v; want %s", input, list, err, want)
		}
	}
}

func TestParseExplainsInvalidInput(t *testing.T) {
	for input, want := range map[string]string{
		" , ":                            "no endpoints",
		"srv://":                         "DNS name",
		"srv://a.test:2379":              "no port",
		"srv://_etcd-client._tcp.a.test": "only the domain",
		"srv://a.test/b.c":               "one DNS label",
		"srv://a.test,srv://b.test":      "only one srv://",
		"unix://a:1":                     "scheme must be",
		"https://a.test/v3":              "only a scheme, host and port",
		"a.test:0":                       "between 1 and 65535",
		"a.test:65536":                   "between 1 and 65535",
		"a.test:x":                       "invalid port",
		"a$(b).test":                     "DNS name or an IP address",
		"http://":                        "DNS name or an IP address",
	} {
		if _, err := srv.Parse(input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) fails with %v; want %q", input, err, want)
		}
	}
}

func TestParseErrorsOmitPassword(t *testing.T) {
	for _, input := range []string{"https://root:secret@a.test:2379", "root:secret@a.test", "srv://root:secret@a.test", "https://root:secret/,x@a.test"} {
		if _, err := srv.Parse(input); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%q) fails with %v", input, err)
		}
	}
}
