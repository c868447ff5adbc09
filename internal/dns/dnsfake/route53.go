package dnsfake

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// NewRoute53 returns a fake of the hosted zone with id and the DNS name name. Its paths start with /2013-04-01/. It
// checks a signature's format and key, but not its value.
func NewRoute53(id, name string) *API {
	z := &route53{id: id, name: name, sets: map[cluster.RecordKey]route53Set{}}
	z.replaceSet(cluster.RecordKey{Name: name, Type: "NS"}, []string{"ns.invalid."})
	z.replaceSet(cluster.RecordKey{Name: name, Type: "SOA"}, []string{"ns.invalid. hostmaster.invalid. 1 7200 900 1209600 86400"})
	return newAPI(z, map[string]http.HandlerFunc{
		"GET /2013-04-01/hostedzone/{id}":            z.requireZone(z.getZone),
		"GET /2013-04-01/hostedzone/{id}/rrset":      z.requireZone(z.listRecords),
		"POST /2013-04-01/hostedzone/{id}/rrset":     z.requireZone(z.applyChange),
		"POST /2013-04-01/hostedzone/{id}/rrset/{$}": z.requireZone(z.applyChange),
	})
}

type route53 struct {
	id, name string
	sets     map[cluster.RecordKey]route53Set
}

type route53Set struct {
	Name    string
	Type    cluster.RecordType
	TTL     *int
	Records []route53Record `xml:"ResourceRecords>ResourceRecord"`
}

type route53Record struct{ Value string }

func (s route53Set) key() cluster.RecordKey {
	return cluster.RecordKey{Name: cluster.CanonicalName(s.Name), Type: s.Type}
}

func (s route53Set) values() []string {
	var data []string
	for _, record := range s.Records {
		data = append(data, record.Value)
	}
	return data
}

var signaturePattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/\d{8}/[a-z0-9-]+/route53/aws4_request, SignedHeaders=\S*host\S*, Signature=[0-9a-f]{64}$`)

func (*route53) parseCredential(r *http.Request) string {
	if match := signaturePattern.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		return match[1]
	}
	return ""
}

func (*route53) writeFault(w http.ResponseWriter, f fault) {
	switch f {
	case unavailable:
		writeRoute53Error(w, http.StatusServiceUnavailable, "ServiceUnavailable", "Service is unavailable")
	case throttled:
		writeRoute53Error(w, http.StatusBadRequest, "Throttling", "Rate exceeded")
	case unauthenticated:
		writeRoute53Error(w, http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid.")
	case forbidden:
		writeRoute53Error(w, http.StatusForbidden, "AccessDenied", "User is not authorized to perform: route53:ChangeResourceRecordSets")
	}
}

func writeRoute53Error(w http.ResponseWriter, status int, code, message string) {
	writeXML(w, status, "ErrorResponse", struct {
		Code    string `xml:"Error>Code"`
		Message string `xml:"Error>Message"`
	}{code, message})
}

func writeXML(w http.ResponseWriter, status int, root string, body any) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: xml.Name{Space: "https://route53.amazonaws.com/doc/2013-04-01/", Local: root}})
}

func (z *route53) requireZone(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("id") != z.id {
			writeRoute53Error(w, http.StatusNotFound, "NoSuchHostedZone", "No hosted zone found with ID: "+r.PathValue("id"))
			return
		}
		handle(w, r)
	}
}

func (z *route53) getZone(w http.ResponseWriter, _ *http.Request) {
	writeXML(w, http.StatusOK, "GetHostedZoneResponse", struct {
		ID   string `xml:"HostedZone>Id"`
		Name string `xml:"HostedZone>Name"`
	}{"/hostedzone/" + z.id, z.name + "."})
}

// buildRoute53SortKey orders by the name with its labels reversed and a final dot, and then by type.
func buildRoute53SortKey(key cluster.RecordKey) string {
	reversed := ""
	for label := range strings.SplitSeq(key.Name, ".") {
		reversed = label + "." + reversed
	}
	return reversed + " " + string(key.Type)
}

func (z *route53) listRecords(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	start := cluster.RecordKey{Name: cluster.CanonicalName(query.Get("name")), Type: cluster.RecordType(query.Get("type"))}
	size, err := strconv.Atoi(cmp.Or(query.Get("maxitems"), "300"))
	if err != nil || size < 1 || start.Name == "" && start.Type != "" {
		writeRoute53Error(w, http.StatusBadRequest, "InvalidInput", "The input is not valid.")
		return
	}
	page := struct {
		Sets           []route53Set `xml:"ResourceRecordSets>ResourceRecordSet"`
		IsTruncated    bool
		NextRecordName string             `xml:",omitempty"`
		NextRecordType cluster.RecordType `xml:",omitempty"`
		MaxItems       int
	}{MaxItems: min(size, 300)}
	remaining := map[string]route53Set{}
	for key, set := range z.sets {
		if sortKey := buildRoute53SortKey(key); sortKey >= buildRoute53SortKey(start) {
			remaining[sortKey] = set
		}
	}
	for _, sortKey := range slices.Sorted(maps.Keys(remaining)) {
		if len(page.Sets) == page.MaxItems {
			page.IsTruncated, page.NextRecordName, page.NextRecordType = true, remaining[sortKey].Name, remaining[sortKey].Type
			break
		}
		page.Sets = append(page.Sets, remaining[sortKey])
	}
	writeXML(w, http.StatusOK, "ListResourceRecordSetsResponse", page)
}

func (z *route53) applyChange(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Changes []struct {
			Action string
			Set    route53Set `xml:"ResourceRecordSet"`
		} `xml:"ChangeBatch>Changes>Change"`
	}
	if err := xml.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Changes) == 0 {
		writeRoute53Error(w, http.StatusBadRequest, "InvalidInput", "Invalid XML")
		return
	}
	sets := maps.Clone(z.sets)
	var problems []string
	values, characters := 0, 0
	for _, change := range request.Changes {
		values, characters = values+len(change.Set.Records), characters+len(strings.Join(change.Set.values(), ""))
		if problem := cmp.Or(z.validateSet(change.Set), applyRoute53Change(sets, change.Action, change.Set)); problem != "" {
			problems = append(problems, problem)
		}
	}
	if values > 1000 || characters > 32000 {
		problems = append(problems, "RDATA limit exceeded")
	}
	if len(problems) > 0 {
		writeXML(w, http.StatusBadRequest, "InvalidChangeBatch", struct {
			Messages []string `xml:"Messages>Message"`
		}{problems})
		return
	}
	z.sets = sets
	writeXML(w, http.StatusOK, "ChangeResourceRecordSetsResponse", struct {
		ID          string `xml:"ChangeInfo>Id"`
		Status      string `xml:"ChangeInfo>Status"`
		SubmittedAt string `xml:"ChangeInfo>SubmittedAt"`
	}{"/change/C1", "PENDING", time.Now().UTC().Format(time.RFC3339)})
}

// route53TextPattern matches quoted strings of at most 255 bytes, with octal escapes for all but printable ASCII.
var route53TextPattern = regexp.MustCompile(`^(?:"(?:[ !#-\[\]-~]|\\[0-3][0-7]{2}|\\\D){0,255}" ?)+$`)

func (z *route53) validateSet(set route53Set) string {
	key := set.key()
	switch {
	case !isInZone(key.Name, z.name):
		return fmt.Sprintf("RRSet with DNS name %s is not permitted in zone %s.", set.Name, z.name)
	case set.TTL == nil || len(set.Records) == 0 || len(set.Records) > 400 || hasDuplicates(set.values()):
		return "Invalid request: expected a TTL and distinct ResourceRecords"
	}
	for _, data := range set.values() {
		valid := route53TextPattern.MatchString(data)
		if key.Type != cluster.TypeTXT {
			valid = parseRecord(key, data) != nil
		}
		if !valid || len(data) > 4000 {
			return "Invalid Resource Record: FATAL problem with the value of " + set.Name
		}
	}
	return ""
}

func applyRoute53Change(sets map[cluster.RecordKey]route53Set, action string, set route53Set) (problem string) {
	key := set.key()
	stored, exists := sets[key]
	description := fmt.Sprintf("resource record set [name='%s.', type='%s']", key.Name, key.Type)
	switch {
	case action == "CREATE" && exists:
		return "Tried to create " + description + " but it already exists"
	case action == "CREATE", action == "UPSERT":
		set.Name = key.Name + "."
		sets[key] = set
	case action != "DELETE":
		return "Invalid action " + action
	case !exists:
		return "Tried to delete " + description + " but it was not found"
	case set.TTL == nil || *set.TTL != *stored.TTL || !hasSameData(set.values(), stored.values()):
		return "Tried to delete " + description + " but the values provided do not match the current values"
	default:
		delete(sets, key)
	}
	return ""
}

var escapePattern = regexp.MustCompile(`\\(\d{3}|.)`)

// convertEscapes parses each numeric escape in data in fromBase, and rewrites it with format.
func convertEscapes(data string, fromBase int, format string) string {
	return escapePattern.ReplaceAllStringFunc(data, func(escape string) string {
		if code, err := strconv.ParseUint(escape[1:], fromBase, 8); err == nil {
			return fmt.Sprintf(format, code)
		}
		return escape
	})
}

func (z *route53) lookUpRecords(key cluster.RecordKey) []string {
	var records []string
	for _, data := range z.sets[key].values() {
		records = append(records, convertEscapes(data, 8, `\%03d`))
	}
	return records
}

func (z *route53) replaceSet(key cluster.RecordKey, records []string) {
	set := route53Set{Name: key.Name + ".", Type: key.Type, TTL: new(300)}
	for _, data := range records {
		set.Records = append(set.Records, route53Record{convertEscapes(data, 10, `\%03o`)})
	}
	if z.sets[key] = set; len(records) == 0 {
		delete(z.sets, key)
	}
}
