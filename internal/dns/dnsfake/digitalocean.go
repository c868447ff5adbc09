package dnsfake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// NewDigitalOcean returns a fake of the domain name. Its paths start with /v2/domains/. Like the real service, it
// stores a value twice if it is sent twice.
func NewDigitalOcean(name string) *API {
	z := &digitalOcean{name: name}
	z.replaceSet(cluster.RecordKey{Name: name, Type: "NS"}, []string{"ns.invalid"})
	return newAPI(z, map[string]http.HandlerFunc{
		"GET /v2/domains/{domain}":                 z.requireZone(z.getZone),
		"GET /v2/domains/{domain}/records":         z.requireZone(z.listRecords),
		"POST /v2/domains/{domain}/records":        z.requireZone(z.createRecord),
		"PUT /v2/domains/{domain}/records/{id}":    z.requireZone(z.editRecord),
		"DELETE /v2/domains/{domain}/records/{id}": z.requireZone(z.deleteRecord),
	})
}

type digitalOcean struct {
	name   string
	stored []digitalOceanRecord
	lastID int
}

type digitalOceanRecord struct {
	ID       int                `json:"id"`
	Type     cluster.RecordType `json:"type"`
	Name     string             `json:"name"`
	Data     string             `json:"data"`
	Priority int                `json:"priority"`
	Port     int                `json:"port"`
	Weight   int                `json:"weight"`
	TTL      int                `json:"ttl"`
	Flags    int                `json:"flags"`
}

func (z *digitalOcean) recordKey(r digitalOceanRecord) cluster.RecordKey {
	return cluster.RecordKey{Name: strings.TrimPrefix(strings.ToLower(r.Name)+"."+z.name, "@."), Type: r.Type}
}

// formatData returns the record's data in zone file syntax.
func (r digitalOceanRecord) formatData() string {
	switch r.Type {
	case cluster.TypeSRV:
		return fmt.Sprintf("%d %d %d %s.", r.Priority, r.Weight, r.Port, r.Data)
	case cluster.TypeTXT:
		return strconv.Quote(r.Data)
	default:
		return r.Data
	}
}

func (*digitalOcean) parseCredential(r *http.Request) string { return parseBearerToken(r) }

func (*digitalOcean) writeFault(w http.ResponseWriter, f fault) {
	switch f {
	case unavailable:
		writeDigitalOceanError(w, http.StatusServiceUnavailable, "service_unavailable", "Service is temporarily unavailable.")
	case throttled:
		w.Header().Set("Retry-After", "1")
		writeDigitalOceanError(w, http.StatusTooManyRequests, "too_many_requests", "API Rate limit exceeded.")
	case unauthenticated:
		writeDigitalOceanError(w, http.StatusUnauthorized, "unauthorized", "Unable to authenticate you.")
	case forbidden:
		writeDigitalOceanError(w, http.StatusForbidden, "forbidden", "You are not authorized to perform this operation")
	}
}

func writeDigitalOceanError(w http.ResponseWriter, status int, id, message string) {
	writeJSON(w, status, jsonObject{"id": id, "message": message})
}

func writeDigitalOceanNotFound(w http.ResponseWriter) {
	writeDigitalOceanError(w, http.StatusNotFound, "not_found", "The resource you requested could not be found.")
}

func (z *digitalOcean) requireZone(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("domain") != z.name {
			writeDigitalOceanNotFound(w)
			return
		}
		handle(w, r)
	}
}

func (z *digitalOcean) getZone(w http.ResponseWriter, _ *http.Request) {
	var file strings.Builder
	fmt.Fprintf(&file, "$ORIGIN %s.\n$TTL 1800\n%[1]s. IN SOA ns.invalid. hostmaster.%[1]s. %d 10800 3600 604800 1800\n", z.name, z.lastID)
	for _, r := range z.stored {
		fmt.Fprintf(&file, "%s. %d IN %s %s\n", z.recordKey(r).Name, r.TTL, r.Type, r.formatData())
	}
	writeJSON(w, http.StatusOK, jsonObject{"domain": jsonObject{"name": z.name, "ttl": 1800, "zone_file": file.String()}})
}

func (z *digitalOcean) listRecords(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	size, sizeErr := strconv.Atoi(cmp.Or(query.Get("per_page"), "20"))
	pageNumber, numberErr := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	if sizeErr != nil || numberErr != nil || size < 1 || size > 200 || pageNumber < 1 {
		writeDigitalOceanError(w, http.StatusBadRequest, "bad_request", "The page is not valid.")
		return
	}
	records := []digitalOceanRecord{}
	for _, record := range z.stored {
		// The filter takes a fully qualified name.
		if key := z.recordKey(record); key.Name == cmp.Or(query.Get("name"), key.Name) && string(key.Type) == cmp.Or(query.Get("type"), string(key.Type)) {
			records = append(records, record)
		}
	}
	end, links := min(pageNumber*size, len(records)), jsonObject{}
	if end < len(records) {
		query.Set("page", strconv.Itoa(pageNumber+1))
		links["pages"] = jsonObject{"next": "http://" + r.Host + r.URL.Path + "?" + query.Encode()}
	}
	writeJSON(w, http.StatusOK, jsonObject{"domain_records": records[min((pageNumber-1)*size, end):end], "links": links, "meta": jsonObject{"total": len(records)}})
}

// decodeRecord returns the record in request, as it will be stored. If the record is invalid, it writes an error
// response and returns false.
func (z *digitalOcean) decodeRecord(w http.ResponseWriter, request *http.Request) (digitalOceanRecord, bool) {
	var r digitalOceanRecord
	err := readJSON(request, &r)
	absolute := strings.HasSuffix(r.Data, ".")
	if r.TTL = cmp.Or(r.TTL, 1800); r.Type == cluster.TypeSRV {
		r.Data = strings.TrimSuffix(r.Data, ".")
	}
	var problem string
	switch {
	case err != nil, r.Name == "", r.Data == "":
		problem = "A record needs a type, a name and data."
	case r.TTL < 30:
		problem = "Ttl must be greater than or equal to 30"
	case r.Type == cluster.TypeSRV && !absolute:
		problem = "Data needs to end with a dot (.)"
	case r.Type == cluster.TypeTXT && (len(r.Data) > 512 || strings.Contains(r.Data, `\`)), parseRecord(z.recordKey(r), r.formatData()) == nil:
		problem = "Data is not valid."
	default:
		return r, true
	}
	writeDigitalOceanError(w, http.StatusUnprocessableEntity, "unprocessable_entity", problem)
	return r, false
}

func (z *digitalOcean) addRecord(r digitalOceanRecord) digitalOceanRecord {
	z.lastID++
	r.ID = z.lastID
	z.stored = append(z.stored, r)
	return r
}

func (z *digitalOcean) createRecord(w http.ResponseWriter, request *http.Request) {
	if r, ok := z.decodeRecord(w, request); ok {
		writeJSON(w, http.StatusCreated, jsonObject{"domain_record": z.addRecord(r)})
	}
}

func (z *digitalOcean) findRecordIndex(w http.ResponseWriter, request *http.Request) (int, bool) {
	i := slices.IndexFunc(z.stored, func(r digitalOceanRecord) bool { return strconv.Itoa(r.ID) == request.PathValue("id") })
	if i < 0 {
		writeDigitalOceanNotFound(w)
	}
	return i, i >= 0
}

func (z *digitalOcean) editRecord(w http.ResponseWriter, request *http.Request) {
	i, found := z.findRecordIndex(w, request)
	if !found {
		return
	}
	if r, ok := z.decodeRecord(w, request); ok {
		r.ID = z.stored[i].ID
		z.stored[i] = r
		writeJSON(w, http.StatusOK, jsonObject{"domain_record": r})
	}
}

func (z *digitalOcean) deleteRecord(w http.ResponseWriter, request *http.Request) {
	if i, found := z.findRecordIndex(w, request); found {
		z.stored = slices.Delete(z.stored, i, i+1)
		w.WriteHeader(http.StatusNoContent)
	}
}

func (z *digitalOcean) lookUpRecords(key cluster.RecordKey) []string {
	var records []string
	for _, r := range z.stored {
		if z.recordKey(r) == key {
			records = append(records, r.formatData())
		}
	}
	return records
}

func (z *digitalOcean) replaceSet(key cluster.RecordKey, records []string) {
	name := cmp.Or(strings.TrimSuffix(strings.TrimSuffix(key.Name, z.name), "."), "@")
	z.stored = slices.DeleteFunc(z.stored, func(r digitalOceanRecord) bool { return r.Type == key.Type && strings.EqualFold(r.Name, name) })
	for _, data := range records {
		r := digitalOceanRecord{Type: key.Type, Name: name, Data: data, TTL: 300}
		switch key.Type {
		case cluster.TypeSRV:
			_, _ = fmt.Sscan(strings.TrimSuffix(data, "."), &r.Priority, &r.Weight, &r.Port, &r.Data)
		case cluster.TypeTXT:
			r.Data, _ = strconv.Unquote(data)
		default:
		}
		z.addRecord(r)
	}
}
