package cloudfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// GCE fakes Compute Engine and its metadata service. The group exists in each region, and in each zone.
var GCE = Kind{
	Name:  "gce",
	Zones: []string{"europe-west1-b", "europe-west1-c", "europe-west1-d", "us-east1-b"},
	ByTag: "gce://?label=quorate-cluster=etcd", ByGroup: "gce://", Volumes: "quorate-cluster=etcd",
	Env: func(api, metadata string) []string {
		return []string{
			"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE=http://" + api + "/compute/v1/", "CLOUDSDK_API_ENDPOINT_OVERRIDES_DNS=http://" + api + "/",
			// The SDK looks for credentials in the home directory first.
			"GCE_METADATA_HOST=" + metadata, "GOOGLE_APPLICATION_CREDENTIALS=", "HOME=/nonexistent",
		}
	},
	newAPIHandler: newGCEAPIHandler, newMetadataHandler: newGCEMetadataHandler,
	devicePath: func(v Volume) string { return "/dev/disk/by-id/google-" + v.deviceName },
}

func gceRegion(zone string) string { return zone[:len(zone)-2] }

func gceLink(zone string, rest ...string) string {
	return strings.Join(append([]string{"https://www.googleapis.com/compute/v1/projects", Project, "zones", zone}, rest...), "/")
}

func gceDiskName(v Volume) string { return fmt.Sprint("data-", v.Number) }

func newGCEMetadataHandler(c *Cloud, machine int) http.Handler {
	return http.StripPrefix("/computeMetadata/v1/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Metadata-Flavor") != "Google" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("Metadata-Flavor", "Google")
		m := c.findMachine(machine)
		serveMetadataItem(w, r, map[string]string{
			"project/project-id": Project, "instance/id": strconv.Itoa(m.Number), "instance/name": m.Name,
			"instance/zone": "projects/42/zones/" + m.Zone, "instance/network-interfaces/0/ip": m.Addr.String(),
			"instance/attributes/created-by":          stringIf(!m.Foreign, "projects/42/regions/"+gceRegion(m.Zone)+"/instanceGroupManagers/"+Group),
			"instance/preempted":                      cmp.Or(stringIf(m.preemptedAt.IsZero(), "FALSE"), "TRUE"),
			"instance/service-accounts/default/token": fmt.Sprintf(`{"access_token":%q,"expires_in":3599,"token_type":"Bearer"}`, Token),
		})
	}))
}

type gceCall struct {
	*Cloud
	w http.ResponseWriter
	r *http.Request
}

func newGCEAPIHandler(c *Cloud) http.Handler {
	mux := http.NewServeMux()
	addRoute := func(method, path, permission string, handle func(gceCall)) {
		mux.HandleFunc(method+" /compute/v1/projects/"+Project+"/"+path, func(w http.ResponseWriter, r *http.Request) {
			switch call, status := (gceCall{c, w, r}), c.checkRequest(r.Header.Get("Authorization") == "Bearer "+Token, permission); status {
			case 0:
				handle(call)
			case http.StatusUnauthorized:
				call.writeError(status, "authError", "Invalid Credentials")
			case http.StatusTooManyRequests:
				call.writeError(http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded")
			case http.StatusForbidden:
				call.writeError(status, "forbidden", "A required permission is missing")
			default:
				call.writeError(status, "backendError", "The service is unavailable")
			}
		})
	}
	for _, scope := range []string{"aggregated", "zones/{zone}"} {
		addRoute("GET", scope+"/instances", "compute.instances.list", gceCall.listInstances)
		addRoute("GET", scope+"/disks", "compute.disks.list", gceCall.listDisks)
	}
	for _, scope := range []string{"regions/{region}", "zones/{zone}"} {
		addRoute("GET", scope+"/instanceGroupManagers/{group}", "compute.instanceGroupManagers.get", gceCall.getGroup)
		addRoute("POST", scope+"/instanceGroupManagers/"+Group+"/listManagedInstances", "compute.instanceGroupManagers.list", gceCall.listManagedInstances)
	}
	addRoute("GET", "zones/{zone}/operations", "compute.zoneOperations.list", gceCall.listOperations)
	addRoute("POST", "zones/{zone}/operations/{operation}/wait", "compute.zoneOperations.get", gceCall.waitOperation)
	addRoute("POST", "zones/{zone}/instances/{instance}/attachDisk", "compute.instances.attachDisk", gceCall.attachDisk)
	addRoute("POST", "zones/{zone}/instances/{instance}/detachDisk", "compute.instances.detachDisk", gceCall.detachDisk)
	return mux
}

func (g gceCall) writeError(status int, reason, message string) {
	writeJSON(g.w, status, jsonObject{"error": jsonObject{"code": status, "message": message, "errors": []jsonObject{{"reason": reason, "message": message}}}})
}

// isInScope reports whether the request's path covers zone.
func (g gceCall) isInScope(zone string) bool {
	return cmp.Or(g.r.PathValue("zone"), zone) == zone && cmp.Or(g.r.PathValue("region"), gceRegion(zone)) == gceRegion(zone)
}

var gceFilterTermPattern = regexp.MustCompile(`\(?([\w.-]+) (=|eq) "?([^" ()]+)"?\)? ?`)

// matchesFilter reports whether a resource with fields passes the request's filter. A filter that cannot be parsed
// matches nothing.
func (g gceCall) matchesFilter(fields map[string]string) bool {
	filter := g.r.FormValue("filter")
	for _, term := range gceFilterTermPattern.FindAllStringSubmatch(filter, -1) {
		pattern := cmp.Or(stringIf(term[2] == "eq", term[3]), regexp.QuoteMeta(term[3]))
		if matched, _ := regexp.MatchString("^(?:"+pattern+")$", fields[term[1]]); !matched {
			return false
		}
	}
	return gceFilterTermPattern.ReplaceAllString(filter, "") == ""
}

// writePage groups the items by zone if the request is for all zones.
func (g gceCall) writePage(kind string, items []jsonObject) {
	page, next := paginate(items, g.r.FormValue("pageToken"))
	if g.r.PathValue("zone") != "" {
		writeJSON(g.w, http.StatusOK, jsonObject{"items": page, "nextPageToken": next})
		return
	}
	scopes := jsonObject{"zones/asia-east1-a": jsonObject{"warning": jsonObject{"code": "NO_RESULTS_ON_PAGE"}}}
	for _, zone := range g.Zones {
		scopes["zones/"+zone] = jsonObject{kind: slices.DeleteFunc(slices.Clone(page), func(o jsonObject) bool { return o["zone"] != gceLink(zone) })}
	}
	writeJSON(g.w, http.StatusOK, jsonObject{"items": scopes, "nextPageToken": next})
}

func (g gceCall) listInstances() {
	var items []jsonObject
	visible := g.buildVisibleInventory(g.r)
	for _, m := range visible.machines {
		if m.State == Terminated || !g.isInScope(m.Zone) || !g.matchesFilter(map[string]string{"name": m.Name, "labels." + tagKey: stringIf(!m.Foreign, tagValue)}) {
			continue
		}
		disks := []jsonObject{{"source": gceLink(m.Zone, "disks", m.Name), "deviceName": "persistent-disk-0", "boot": true}}
		for _, v := range visible.volumes {
			if v.AttachedTo == m.Number {
				disks = append(disks, jsonObject{"source": gceLink(v.Zone, "disks", gceDiskName(v)), "deviceName": v.deviceName})
			}
		}
		items = append(items, jsonObject{
			"id": strconv.Itoa(m.Number), "name": m.Name, "zone": gceLink(m.Zone), "disks": disks,
			"status": cmp.Or(stringIf(m.State == Stopped, "TERMINATED"), "RUNNING"), "networkInterfaces": []jsonObject{{"networkIP": m.Addr.String()}},
		})
	}
	g.writePage("instances", items)
}

func (g gceCall) listDisks() {
	var items []jsonObject
	for _, v := range g.buildVisibleInventory(g.r).volumes {
		if !g.isInScope(v.Zone) || !g.matchesFilter(map[string]string{"labels." + tagKey: stringIf(!v.Foreign, tagValue)}) {
			continue
		}
		disk := jsonObject{
			"id": strconv.Itoa(v.Number), "name": gceDiskName(v), "zone": gceLink(v.Zone), "status": "READY",
			"accessMode": stringIf(v.Shared, "READ_WRITE_MANY"), "lastDetachTimestamp": stringIf(v.Used, "2026-01-01T00:00:00.000-08:00"),
		}
		if v.AttachedTo != 0 {
			disk["users"] = []string{gceLink(v.Zone, "instances", g.findMachine(v.AttachedTo).Name)}
		}
		items = append(items, disk)
	}
	g.writePage("disks", items)
}

func (g gceCall) getGroup() {
	if name := g.r.PathValue("group"); name != Group {
		g.writeError(http.StatusNotFound, "notFound", fmt.Sprintf("The resource 'instanceGroupManagers/%s' was not found", name))
		return
	}
	writeJSON(g.w, http.StatusOK, jsonObject{"name": Group, "targetSize": g.desired})
}

// listManagedInstances also lists terminated machines, as a real group lists instances that it has not created yet.
func (g gceCall) listManagedInstances() {
	var items []jsonObject
	for _, m := range g.buildVisibleInventory(g.r).machines {
		if !m.Foreign && g.isInScope(m.Zone) {
			items = append(items, jsonObject{"instance": gceLink(m.Zone, "instances", m.Name), "currentAction": cmp.Or(stringIf(m.State == Terminated, "CREATING"), "NONE")})
		}
	}
	page, next := paginate(items, g.r.FormValue("pageToken"))
	writeJSON(g.w, http.StatusOK, jsonObject{"managedInstances": page, "nextPageToken": next})
}

// listOperations includes a failed delete operation for each machine that still exists.
func (g gceCall) listOperations() {
	var items []jsonObject
	for _, m := range g.machines {
		for _, kind := range []string{"insert", "delete"} {
			operation := jsonObject{"operationType": kind, "targetId": strconv.Itoa(m.Number), "status": "DONE"}
			if kind == "delete" && m.State != Terminated {
				operation["error"] = jsonObject{"errors": []jsonObject{{"code": "RESOURCE_NOT_READY"}}}
			}
			if g.isInScope(m.Zone) && g.matchesFilter(map[string]string{"operationType": kind, "targetId": strconv.Itoa(m.Number)}) {
				items = append(items, operation)
			}
		}
	}
	g.writePage("operations", items)
}

// waitOperation may return before the operation is done, as the real call may.
func (g gceCall) waitOperation() {
	number, _ := strconv.Atoi(strings.TrimPrefix(g.r.PathValue("operation"), "operation-"))
	if number < 1 || number > len(g.jobs) {
		g.writeError(http.StatusNotFound, "notFound", "The operation was not found")
		return
	}
	j := g.jobs[number-1]
	g.mu.Unlock()
	select {
	case <-j.done:
	case <-time.After(transitionDelay / 2):
	}
	g.mu.Lock()
	operation := jsonObject{"name": g.r.PathValue("operation"), "status": cmp.Or(stringIf(j.isDone(), "DONE"), "RUNNING")}
	if j.failure != "" {
		operation["error"] = jsonObject{"errors": []jsonObject{{"code": j.failure, "message": "The disk is already being used by another instance"}}}
	}
	writeJSON(g.w, http.StatusOK, operation)
}

func (g gceCall) writeJobStarted(j *job) {
	g.w.Header().Set(mutationHeader, "yes")
	writeJSON(g.w, http.StatusOK, jsonObject{"name": fmt.Sprint("operation-", j.number), "status": "RUNNING"})
}

// findInstanceNumber returns the number of the machine in the request's path, or zero.
func (g gceCall) findInstanceNumber() int {
	for _, m := range g.machines {
		if m.Name == g.r.PathValue("instance") && m.State != Terminated && g.isInScope(m.Zone) {
			return m.Number
		}
	}
	return 0
}

func (g gceCall) findAttachmentIndex(deviceName string) int {
	return slices.IndexFunc(g.volumes, func(v Volume) bool {
		return v.AttachedTo != 0 && v.AttachedTo == g.findInstanceNumber() && v.deviceName == deviceName
	})
}

func (g gceCall) attachDisk() {
	var body struct {
		Source, DeviceName      string
		ForceAttach, AutoDelete bool
	}
	err := json.NewDecoder(g.r.Body).Decode(&body)
	i := slices.IndexFunc(g.volumes, func(v Volume) bool {
		return body.Source != "" && strings.HasSuffix(gceLink(v.Zone, "disks", gceDiskName(v)), body.Source) && g.isInScope(v.Zone)
	})
	switch {
	case g.findInstanceNumber() == 0 || i < 0:
		g.writeError(http.StatusNotFound, "notFound", "The resource was not found")
	case err != nil || body.ForceAttach || body.AutoDelete || g.r.URL.Query().Has("forceAttach"):
		g.writeError(http.StatusBadRequest, "invalid", "This could take the disk from a running member, or delete it")
	case g.findAttachmentIndex(body.DeviceName) >= 0:
		g.writeError(http.StatusBadRequest, "invalid", "The device name is already in use")
	case g.volumes[i].AttachedTo != 0:
		j := g.newJob()
		j.failure = "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"
		close(j.done)
		g.writeJobStarted(j)
	default:
		g.writeJobStarted(g.attach(&g.volumes[i], g.findInstanceNumber(), cmp.Or(body.DeviceName, "persistent-disk-1")))
	}
}

func (g gceCall) detachDisk() {
	if i := g.findAttachmentIndex(g.r.FormValue("deviceName")); i >= 0 && !g.volumes[i].pending {
		g.writeJobStarted(g.detach(&g.volumes[i]))
	} else {
		g.writeError(http.StatusBadRequest, "invalid", "No attached disk was found with that device name")
	}
}
