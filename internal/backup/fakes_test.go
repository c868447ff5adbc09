package backup_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// fakeBucket is one bucket named backups, whose listings have one object per page. A request that matches no route
// fails the test.
type fakeBucket struct {
	*http.ServeMux
	mu              sync.Mutex
	objects, staged map[string][]byte
}

func startFakeBucket(t *testing.T, authorized func(*http.Request) bool) (*fakeBucket, *httptest.Server) {
	d := &fakeBucket{ServeMux: http.NewServeMux(), objects: map[string][]byte{}, staged: map[string][]byte{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if _, pattern := d.Handler(r); pattern == "" || !authorized(r) {
			t.Errorf("unexpected request: %s %s", r.Method, r.URL)
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		d.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return d, server
}

// nextObjectName returns the first object name with prefix after token, which is the last name listed.
func (d *fakeBucket) nextObjectName(prefix, token string) (name string, found bool) {
	for _, name := range slices.Sorted(maps.Keys(d.objects)) {
		if strings.HasPrefix(name, prefix) && name > token {
			return name, true
		}
	}
	return "", false
}

func (d *fakeBucket) registerObjectRoutes(pattern string, deletedStatus int) {
	requireObject := func(serve func(w http.ResponseWriter, name string)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if _, exists := d.objects[r.PathValue("name")]; !exists {
				w.WriteHeader(http.StatusNotFound)
				return
			}
			serve(w, r.PathValue("name"))
		}
	}
	d.HandleFunc("GET "+pattern, requireObject(func(w http.ResponseWriter, name string) { _, _ = w.Write(d.objects[name]) }))
	d.HandleFunc("DELETE "+pattern, requireObject(func(w http.ResponseWriter, name string) {
		delete(d.objects, name)
		w.WriteHeader(deletedStatus)
	}))
}

// startFakeGCS serves the JSON API, and the metadata service that issues its token.
func startFakeGCS(t *testing.T) {
	d, server := startFakeBucket(t, func(r *http.Request) bool {
		return r.Header.Get("Authorization") == "Bearer token" || strings.HasPrefix(r.URL.Path, "/computeMetadata/")
	})
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", server.URL+"/storage/v1/")
	d.HandleFunc("GET /computeMetadata/", http.NotFound)
	d.HandleFunc("GET /computeMetadata/v1/instance/service-accounts/default/token", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"access_token":"token","expires_in":3600,"token_type":"Bearer"}`)
	})
	d.registerObjectRoutes("/storage/v1/b/backups/o/{name}", http.StatusNoContent)
	d.HandleFunc("GET /storage/v1/b/{bucket}/o", func(w http.ResponseWriter, r *http.Request) {
		switch name, found := d.nextObjectName(r.FormValue("prefix"), r.FormValue("pageToken")); {
		case r.PathValue("bucket") != "backups":
			http.Error(w, `{"error":{"code":404,"message":"The specified bucket does not exist."}}`, http.StatusNotFound)
		case found:
			fmt.Fprintf(w, `{"nextPageToken":%q,"items":[{"name":%[1]q,"size":"%d"}]}`, name, len(d.objects[name]))
		default:
			fmt.Fprint(w, "{}")
		}
	})
	finishUpload := func(w http.ResponseWriter, name string, content []byte) {
		d.objects[name] = content
		sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
		fmt.Fprintf(w, `{"name":%q,"crc32c":%q}`, name, base64.StdEncoding.EncodeToString(sum))
	}
	d.HandleFunc("POST /upload/storage/v1/b/backups/o", func(w http.ResponseWriter, r *http.Request) {
		var object struct{ Name string }
		if r.URL.Query().Get("uploadType") == "resumable" {
			_ = json.NewDecoder(r.Body).Decode(&object)
			delete(d.staged, object.Name)
			w.Header().Set("Location", server.URL+"/session/"+object.Name)
			return
		}
		_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		parts := multipart.NewReader(r.Body, params["boundary"])
		var contents [2][]byte
		for i := range contents {
			part, err := parts.NextPart()
			if err == nil {
				contents[i], err = io.ReadAll(part)
			}
			if err != nil {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
		}
		_ = json.Unmarshal(contents[0], &object)
		finishUpload(w, object.Name, contents[1])
	})
	d.HandleFunc("POST /session/{name...}", func(w http.ResponseWriter, r *http.Request) {
		name, contentRange := r.PathValue("name"), r.Header.Get("Content-Range")
		chunk, err := io.ReadAll(r.Body)
		inOrder := strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", len(d.staged[name]))) || strings.HasPrefix(contentRange, "bytes */")
		switch d.staged[name] = append(d.staged[name], chunk...); {
		case err == nil && inOrder && strings.HasSuffix(contentRange, "/*") && len(chunk)%(256<<10) == 0:
			w.Header().Set("X-Http-Status-Code-Override", "308")
		case err == nil && inOrder && strings.HasSuffix(contentRange, "/"+strconv.Itoa(len(d.staged[name]))):
			finishUpload(w, name, d.staged[name])
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	})
}

func setAzureEndpoint(t *testing.T, url string) {
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=lab;AccountKey=a2V5;BlobEndpoint="+url+"/lab")
}

// startFakeAzure serves block blobs.
func startFakeAzure(t *testing.T) {
	d, server := startFakeBucket(t, func(r *http.Request) bool { return strings.HasPrefix(r.Header.Get("Authorization"), "SharedKey lab:") })
	setAzureEndpoint(t, server.URL)
	d.registerObjectRoutes("/lab/backups/{name...}", http.StatusAccepted)
	listObjects := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "<EnumerationResults><Blobs>")
		name, found := d.nextObjectName(r.FormValue("prefix"), r.FormValue("marker"))
		if found {
			fmt.Fprintf(w, "<Blob><Name>%s</Name><Properties><Content-Length>%d</Content-Length></Properties></Blob>", name, len(d.objects[name]))
		}
		fmt.Fprintf(w, "</Blobs><NextMarker>%s</NextMarker></EnumerationResults>", name)
	}
	d.HandleFunc("GET /lab/backups", listObjects)
	d.HandleFunc("GET /lab/other", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Ms-Error-Code", "ContainerNotFound")
		w.WriteHeader(http.StatusNotFound)
	})
	d.HandleFunc("PUT /lab/backups/{name...}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		var blocks struct{ Latest []string }
		switch name, part := r.PathValue("name"), r.URL.Query().Get("comp"); {
		case err == nil && part == "block":
			d.staged[r.URL.Query().Get("blockid")] = body
		case err == nil && part == "blocklist" && xml.Unmarshal(body, &blocks) == nil:
			for _, id := range blocks.Latest {
				d.objects[name] = append(d.objects[name], d.staged[id]...)
			}
		case err == nil && part == "" && r.Header.Get("X-Ms-Blob-Type") == "BlockBlob":
			d.objects[name] = body
		default:
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.WriteHeader(http.StatusCreated)
	})
}
