package dnsfake

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// NewCloudDNS returns a fake of managedZone in project, with the DNS name name. Its paths start with /dns/v1/.
func NewCloudDNS(project, managedZone, name string) *API {
	z := &cloudDNS{project: project, managedZone: managedZone, name: name, sets: map[cluster.RecordKey]googleSet{}}
	z.replaceSet(cluster.RecordKey{Name: name, Type: "NS"}, []string{"ns.invalid."})
	z.replaceSet(cluster.RecordKey{Name: name, Type: "SOA"}, []string{"ns.invalid. hostmaster.invalid. 1 21600 3600 259200 300"})
	const zone = "/dns/v1/projects/{project}/managedZones/{zone}"
	return newAPI(z, map[string]http.HandlerFunc{
		"GET " + zone:               z.requireZone(z.getZone),
		"GET " + zone + "/rrsets":   z.requireZone(z.listRecords),
		"GET " + zone + "/changes":  z.requireZone(z.listChanges),
		"POST " + zone + "/changes": z.requireZone(z.applyChange),
	})
}

type cloudDNS struct {
	project, managedZone, name string
	sets                       map[cluster.RecordKey]googleSet
	log                        []googleChange
}

type googleSet struct {
	Name    string             `json:"name"`
	Type    cluster.RecordType `json:"type"`
	TTL     int                `json:"ttl"`
	Rrdatas []string           `json:"rrdatas"`
}

type googleChange struct {
	ID        string      `json:"id"`
	Status    string      `json:"status"`
	Additions []googleSet `json:"additions,omitempty"`
	Deletions []googleSet `json:"deletions,omitempty"`
}

func (s googleSet) key() cluster.RecordKey {
	return cluster.RecordKey{Name: cluster.CanonicalName(s.Name), Type: s.Type}
}

func (*cloudDNS) parseCredential(r *http.Request) string { return parseBearerToken(r) }

func (*cloudDNS) writeFault(w http.ResponseWriter, f fault) {
	switch f {
	case unavailable:
		writeGoogleError(w, http.StatusServiceUnavailable, "backendError", "The service is currently unavailable.")
	case throttled:
		writeGoogleError(w, http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded")
	case unauthenticated:
		writeGoogleError(w, http.StatusUnauthorized, "authError", "Request had invalid authentication credentials.")
	case forbidden:
		writeGoogleError(w, http.StatusForbidden, "forbidden", "Forbidden")
	}
}

func writeGoogleError(w http.ResponseWriter, status int, reason, message string) {
	writeJSON(w, status, jsonObject{"error": jsonObject{"code": status, "message": message, "errors": []jsonObject{{"reason": reason, "message": message}}}})
}

func writeGoogleInvalidValue(w http.ResponseWriter, parameter string) {
	writeGoogleError(w, http.StatusBadRequest, "invalid", fmt.Sprintf("Invalid value for '%s'", parameter))
}

func (z *cloudDNS) requireZone(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("project") != z.project || r.PathValue("zone") != z.managedZone {
			writeGoogleError(w, http.StatusNotFound, "notFound", fmt.Sprintf("The 'parameters.managedZone' resource named '%s' does not exist.", r.PathValue("zone")))
			return
		}
		handle(w, r)
	}
}

func (z *cloudDNS) getZone(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, jsonObject{"name": z.managedZone, "dnsName": z.name + "."})
}

var suffixFilterPattern = regexp.MustCompile(`^(?:name=has_suffix\("([^"]+\.)"\))?$`)

func (z *cloudDNS) listRecords(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	filter := suffixFilterPattern.FindStringSubmatch(query.Get("filter"))
	if filter == nil || query.Has("name") || query.Has("type") {
		writeGoogleInvalidValue(w, "parameters.filter")
		return
	}
	sets := slices.DeleteFunc(slices.Collect(maps.Values(z.sets)), func(set googleSet) bool { return !strings.HasSuffix(set.Name, filter[1]) })
	slices.SortFunc(sets, func(a, b googleSet) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type)) })
	writeGooglePage(w, r, "rrsets", sets)
}

func (z *cloudDNS) listChanges(w http.ResponseWriter, r *http.Request) {
	log := slices.Clone(z.log)
	if r.URL.Query().Get("sortOrder") == "descending" {
		slices.Reverse(log)
	}
	writeGooglePage(w, r, "changes", log)
}

func writeGooglePage[T any](w http.ResponseWriter, r *http.Request, field string, items []T) {
	size, sizeErr := strconv.Atoi(cmp.Or(r.URL.Query().Get("maxResults"), "100"))
	start, startErr := strconv.Atoi(cmp.Or(r.URL.Query().Get("pageToken"), "0"))
	if sizeErr != nil || startErr != nil || size < 1 || start < 0 {
		writeGoogleInvalidValue(w, "parameters.pageToken")
		return
	}
	end := min(start+min(size, 1000), len(items))
	page := jsonObject{field: items[min(start, end):end]}
	if end < len(items) {
		page["nextPageToken"] = strconv.Itoa(end)
	}
	writeJSON(w, http.StatusOK, page)
}

func (z *cloudDNS) applyChange(w http.ResponseWriter, r *http.Request) {
	var change googleChange
	allSets := func() []googleSet { return slices.Concat(change.Deletions, change.Additions) }
	if readJSON(r, &change) != nil || len(allSets()) == 0 || slices.ContainsFunc(allSets(), z.isInvalidSet) {
		writeGoogleInvalidValue(w, "entity.change")
		return
	}
	sets := maps.Clone(z.sets)
	for i, set := range change.Deletions {
		switch stored, exists := sets[set.key()]; {
		case !exists:
			writeGoogleError(w, http.StatusNotFound, "notFound", fmt.Sprintf("The 'entity.change.deletions[%d]' resource named '%s (%s)' does not exist.", i, set.Name, set.Type))
			return
		case stored.TTL != set.TTL || !hasSameData(stored.Rrdatas, set.Rrdatas):
			writeGoogleError(w, http.StatusPreconditionFailed, "conditionNotMet", fmt.Sprintf("Precondition not met for 'entity.change.deletions[%d]'", i))
			return
		}
		delete(sets, set.key())
	}
	for i, set := range change.Additions {
		if _, exists := sets[set.key()]; exists {
			writeGoogleError(w, http.StatusConflict, "alreadyExists", fmt.Sprintf("The resource 'entity.change.additions[%d]' named '%s (%s)' already exists", i, set.Name, set.Type))
			return
		}
		sets[set.key()] = set
	}
	z.sets = sets
	writeJSON(w, http.StatusOK, z.logChange(change))
}

func (z *cloudDNS) logChange(change googleChange) googleChange {
	change.ID, change.Status = strconv.Itoa(len(z.log)), "pending"
	z.log = append(z.log, change)
	return change
}

// googleTextPattern matches quoted strings of at most 255 bytes, with zone file escapes.
var googleTextPattern = regexp.MustCompile(`^(?:"(?:[ !#-\[\]-~]|\\[0-2]\d\d|\\\D){0,255}" ?)+$`)

func (z *cloudDNS) isInvalidSet(set googleSet) bool {
	key := set.key()
	return !strings.HasSuffix(set.Name, ".") || !isInZone(key.Name, z.name) || len(set.Rrdatas) == 0 || hasDuplicates(set.Rrdatas) ||
		slices.ContainsFunc(set.Rrdatas, func(data string) bool {
			return len(data) > 65535 || parseRecord(key, data) == nil ||
				key.Type == cluster.TypeSRV && !strings.HasSuffix(data, ".") || key.Type == cluster.TypeTXT && !googleTextPattern.MatchString(data)
		})
}

func (z *cloudDNS) lookUpRecords(key cluster.RecordKey) []string { return z.sets[key].Rrdatas }

func (z *cloudDNS) replaceSet(key cluster.RecordKey, records []string) {
	var change googleChange
	if stored, exists := z.sets[key]; exists {
		change.Deletions = []googleSet{stored}
		delete(z.sets, key)
	}
	if len(records) > 0 {
		z.sets[key] = googleSet{Name: key.Name + ".", Type: key.Type, TTL: 300, Rrdatas: records}
		change.Additions = []googleSet{z.sets[key]}
	}
	z.logChange(change)
}
