package cli

import "testing"

func TestAddAgentPortChangesOnlyBareHosts(t *testing.T) {
	for endpoint, want := range map[string]string{
		"a.test": "a.test:2392", "192.0.2.1": "192.0.2.1:2392", "::1": "[::1]:2392", "[::1]": "[::1]:2392",
		"a.test:2379": "a.test:2379", "[::1]:4002": "[::1]:4002", "https://a.test": "https://a.test", "srv://a.test": "srv://a.test",
	} {
		if got := addAgentPort(endpoint, 2392); got != want {
			t.Errorf("addAgentPort(%q) = %q, want %q", endpoint, got, want)
		}
	}
}
