package cloudfake

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
)

type faults struct {
	down                           bool
	callsToThrottle, repliesToDrop int
	deniedPermission               string
	stale                          *inventory
	visibleMachines                map[netip.Addr][]int
	callCount                      int
}

// SetDown makes every call fail with status 503.
func (c *Cloud) SetDown(down bool) { c.withLock(func() { c.down = down }) }

// ThrottleCalls rejects the next n calls with a rate limit error.
func (c *Cloud) ThrottleCalls(n int) { c.withLock(func() { c.callsToThrottle = n }) }

// DropReplies applies the next n writes, and closes their connections without a response.
func (c *Cloud) DropReplies(n int) { c.withLock(func() { c.repliesToDrop = n }) }

// DenyPermission denies permission, and restores the permission that was denied before.
func (c *Cloud) DenyPermission(permission string) {
	c.withLock(func() { c.deniedPermission = permission })
}

// FreezeListings makes listings return the current inventory until unfreeze is called.
func (c *Cloud) FreezeListings() (unfreeze func()) {
	c.withLock(func() { c.stale = &inventory{slices.Clone(c.machines), slices.Clone(c.volumes)} })
	return func() { c.withLock(func() { c.stale = nil }) }
}

// SetVisibleMachines restricts the listings for caller to machines. With no machines, it removes the restriction.
func (c *Cloud) SetVisibleMachines(caller netip.Addr, machines ...int) {
	c.withLock(func() { c.visibleMachines[caller] = machines })
}

// CallCount returns the number of API requests so far.
func (c *Cloud) CallCount() (n int) {
	c.withLock(func() { n = c.callCount })
	return n
}

// buildVisibleInventory returns the inventory that listings show to the sender of r.
func (c *Cloud) buildVisibleInventory(r *http.Request) inventory {
	visible := c.inventory
	if c.stale != nil {
		visible = *c.stale
	}
	caller, _ := netip.ParseAddrPort(r.RemoteAddr)
	allowed := c.visibleMachines[caller.Addr()]
	visible.machines = slices.DeleteFunc(slices.Clone(visible.machines), func(m Machine) bool {
		return m.State == Unlisted || allowed != nil && !slices.Contains(allowed, m.Number)
	})
	return visible
}

// checkRequest returns the HTTP status with which to reject a call, or zero to accept it.
func (c *Cloud) checkRequest(authenticated bool, permission string) int {
	switch {
	case c.down:
		return http.StatusServiceUnavailable
	case !authenticated:
		return http.StatusUnauthorized
	case c.callsToThrottle > 0:
		c.callsToThrottle--
		return http.StatusTooManyRequests
	case permission == c.deniedPermission:
		return http.StatusForbidden
	}
	return 0
}

// mutationHeader is a response header that a handler sets when it has changed state.
const mutationHeader = "Fake-Mutation"

func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, drop := httptest.NewRecorder(), false
	c.withLock(func() {
		c.callCount++
		c.handler.ServeHTTP(reply, r)
		if drop = reply.Header().Get(mutationHeader) != "" && c.repliesToDrop > 0; drop {
			c.repliesToDrop--
		}
	})
	if drop {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w)
}

// paginate returns the page of items that starts at token. Pages are far smaller than requested, as they may be on AWS
// and Google Cloud.
func paginate[T any](items []T, token string) (page []T, next string) {
	const size = 4
	first, _ := strconv.Atoi(token)
	if first+size < len(items) {
		next = strconv.Itoa(first + size)
	}
	return items[min(first, len(items)):min(first+size, len(items))], next
}

// jsonObject is a JSON object.
type jsonObject = map[string]any

func writeJSON(w http.ResponseWriter, status int, body jsonObject) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// serveMetadataItem responds with the entry of items for the request's path. An empty entry is treated as missing.
func serveMetadataItem(w http.ResponseWriter, r *http.Request, items map[string]string) {
	if item := items[r.URL.Path]; item != "" && r.Method == http.MethodGet {
		_, _ = w.Write([]byte(item))
	} else {
		http.NotFound(w, r)
	}
}

func stringIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
