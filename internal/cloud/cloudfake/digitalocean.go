package cloudfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// DigitalOcean fakes Droplets, volumes, tags and the metadata service. Each region is a single zone.
var DigitalOcean = Kind{
	Name:  "digitalocean",
	Zones: []string{"ams3", "ams3", "ams3", "nyc1"},
	ByTag: "digitalocean://" + digitalOceanTag, Volumes: digitalOceanTag,
	Env: func(api, metadata string) []string {
		return []string{"DIGITALOCEAN_API_URL=http://" + api, "DIGITALOCEAN_METADATA_URL=http://" + metadata, "DIGITALOCEAN_TOKEN=" + Token}
	},
	newAPIHandler: newDigitalOceanAPIHandler,
	newMetadataHandler: func(c *Cloud, machine int) http.Handler {
		return http.StripPrefix("/metadata/v1/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			m := c.findMachine(machine)
			serveMetadataItem(w, r, map[string]string{"id": strconv.Itoa(m.Number), "region": m.Zone, "interfaces/private/0/ipv4/address": m.Addr.String()})
		}))
	},
	devicePath: func(v Volume) string { return fmt.Sprint("/dev/disk/by-id/scsi-0DO_Volume_data-", v.Number) },
}

const (
	digitalOceanTag          = tagKey + "-" + tagValue
	digitalOceanVolumePrefix = "00000000-0000-4000-8000-"
)

type digitalOceanCall struct {
	*Cloud
	w http.ResponseWriter
	r *http.Request
}

func newDigitalOceanAPIHandler(c *Cloud) http.Handler {
	mux := http.NewServeMux()
	addRoute := func(pattern, scope string, handle func(digitalOceanCall)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			call := digitalOceanCall{c, w, r}
			if status := c.checkRequest(r.Header.Get("Authorization") == "Bearer "+Token, scope); status != 0 {
				call.writeError(status, http.StatusText(status))
			} else {
				handle(call)
			}
		})
	}
	addRoute("GET /v2/droplets", "droplet:read", digitalOceanCall.listDroplets)
	addRoute("GET /v2/actions", "actions:read", digitalOceanCall.listActions)
	addRoute("GET /v2/volumes", "block_storage:read", digitalOceanCall.listVolumes)
	addRoute("POST /v2/volumes/{volume}/actions", "block_storage_action:create", digitalOceanCall.createVolumeAction)
	addRoute("GET /v2/volumes/{volume}/actions/{action}", "block_storage_action:read", digitalOceanCall.getAction)
	tagExists := false
	addRoute("POST /v2/tags", "tag:create", func(o digitalOceanCall) {
		tagExists = true
		writeJSON(o.w, http.StatusCreated, jsonObject{"tag": jsonObject{"name": "quorate-used"}})
	})
	addRoute("POST /v2/tags/quorate-used/resources", "block_storage:update", func(o digitalOceanCall) { o.tagVolume(tagExists) })
	return mux
}

func (o digitalOceanCall) writeError(status int, message string) {
	writeJSON(o.w, status, jsonObject{"id": strings.ToLower(http.StatusText(status)), "message": message, "request_id": fmt.Sprint(rand.Int())})
}

func (o digitalOceanCall) writePage(name string, items []jsonObject) {
	page, _ := strconv.Atoi(o.r.FormValue("page"))
	size, _ := strconv.Atoi(o.r.FormValue("per_page"))
	page, size = max(page, 1), min(cmp.Or(size, 20), 200)
	links := jsonObject{}
	if page*size < len(items) {
		links["pages"] = jsonObject{"next": fmt.Sprintf("http://%s%s?page=%d&per_page=%d", o.r.Host, o.r.URL.Path, page+1, size)}
	}
	writeJSON(o.w, http.StatusOK, jsonObject{
		name: items[min((page-1)*size, len(items)):min(page*size, len(items))], "links": links, "meta": jsonObject{"total": len(items)},
	})
}

func (o digitalOceanCall) listDroplets() {
	items := []jsonObject{}
	for _, m := range o.buildVisibleInventory(o.r).machines {
		if tag := o.r.FormValue("tag_name"); m.State != Terminated && (tag == "" || strings.EqualFold(tag, digitalOceanTag) && !m.Foreign) {
			items = append(items, jsonObject{
				"id": m.Number, "status": cmp.Or(stringIf(m.State == Stopped, "off"), "active"), "region": jsonObject{"slug": m.Zone},
				"networks": jsonObject{"v4": []jsonObject{{"type": "public", "ip_address": "203.0.113.1"}, {"type": "private", "ip_address": m.Addr.String()}}},
			})
		}
	}
	o.writePage("droplets", items)
}

// listActions lists the latest actions first. It includes a failed destroy action for each Droplet that still exists.
func (o digitalOceanCall) listActions() {
	var destroyed, others []jsonObject
	for _, m := range slices.Backward(o.machines) {
		newAction := func(kind, status string) jsonObject {
			return jsonObject{"type": kind, "status": status, "resource_id": m.Number, "resource_type": "droplet", "region_slug": m.Zone}
		}
		if others = append(others, newAction("destroy", "errored"), newAction("create", "completed")); m.State == Terminated {
			destroyed = append(destroyed, newAction("destroy", "completed"))
		}
	}
	o.writePage("actions", append(destroyed, others...))
}

func (o digitalOceanCall) listVolumes() {
	items := []jsonObject{}
	for _, v := range o.buildVisibleInventory(o.r).volumes {
		dropletIDs := []int{}
		// An attachment is listed only after it has completed.
		if v.AttachedTo != 0 && (!v.pending || v.detaching) {
			dropletIDs = append(dropletIDs, v.AttachedTo)
		}
		items = append(items, jsonObject{
			"id": fmt.Sprintf("%s%012d", digitalOceanVolumePrefix, v.Number), "name": fmt.Sprint("data-", v.Number), "region": jsonObject{"slug": v.Zone},
			"droplet_ids": dropletIDs, "tags": strings.Fields(stringIf(!v.Foreign, digitalOceanTag) + stringIf(v.Used, " quorate-used")),
		})
	}
	o.writePage("volumes", items)
}

func (o digitalOceanCall) lookUpVolume(id string) *Volume {
	number, _ := strconv.Atoi(strings.TrimPrefix(id, digitalOceanVolumePrefix))
	return o.findVolume(number)
}

// createVolumeAction attaches or detaches a volume. As in DigitalOcean, a Droplet can attach any number of volumes.
func (o digitalOceanCall) createVolumeAction() {
	var body struct {
		Type    string
		Droplet int `json:"droplet_id"`
	}
	err := json.NewDecoder(o.r.Body).Decode(&body)
	writeJobStarted := func(j *job) {
		o.w.Header().Set(mutationHeader, "yes")
		writeJSON(o.w, http.StatusAccepted, jsonObject{"action": jsonObject{"id": j.number, "status": "in-progress"}})
	}
	switch v, m := o.lookUpVolume(o.r.PathValue("volume")), o.findMachine(body.Droplet); {
	case v == nil || m == nil || m.State == Terminated:
		o.writeError(http.StatusNotFound, "The resource you requested could not be found.")
	case err != nil || v.Zone != m.Zone || body.Type != "attach" && body.Type != "detach":
		o.writeError(http.StatusUnprocessableEntity, "The action is invalid, or the regions differ")
	case slices.ContainsFunc(o.volumes, func(v Volume) bool { return v.AttachedTo == m.Number && v.pending }):
		o.writeError(http.StatusUnprocessableEntity, "Droplet already has a pending event")
	case body.Type == "attach" && v.AttachedTo != 0:
		o.writeError(http.StatusUnprocessableEntity, "This volume is already attached")
	case body.Type == "attach":
		writeJobStarted(o.attach(v, m.Number, ""))
	case v.AttachedTo != m.Number:
		o.writeError(http.StatusUnprocessableEntity, "Attachment not found")
	default:
		writeJobStarted(o.detach(v))
	}
}

func (o digitalOceanCall) getAction() {
	number, _ := strconv.Atoi(o.r.PathValue("action"))
	if number < 1 || number > len(o.jobs) {
		o.writeError(http.StatusNotFound, "The resource you requested could not be found.")
		return
	}
	writeJSON(o.w, http.StatusOK, jsonObject{"action": jsonObject{"id": number, "status": cmp.Or(stringIf(o.jobs[number-1].isDone(), "completed"), "in-progress")}})
}

func (o digitalOceanCall) tagVolume(exists bool) {
	var body struct {
		Resources []struct {
			ID   string `json:"resource_id"`
			Type string `json:"resource_type"`
		}
	}
	if json.NewDecoder(o.r.Body).Decode(&body) != nil || len(body.Resources) != 1 || body.Resources[0].Type != "volume" || !exists || o.lookUpVolume(body.Resources[0].ID) == nil {
		o.writeError(http.StatusNotFound, "The resource you requested could not be found.")
		return
	}
	o.lookUpVolume(body.Resources[0].ID).Used = true
	o.w.WriteHeader(http.StatusNoContent)
}
