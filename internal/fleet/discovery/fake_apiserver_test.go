package discovery

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

type object = map[string]any

// A fakeAPIServer serves as much of the pod API as the tests use. e2e/kubernetes
// runs the same tests on a real one, which keeps this one honest.
type fakeAPIServer struct {
	mu   sync.Mutex
	pods map[string]object
	// changes[i] made the resource version i+2, since "0" means any.
	changes []podChange
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// A podChange has nil for a pod that is not there. Neither is modified later.
type podChange struct{ before, after object }

func startFakeAPIServer(t *testing.T) (address, tlsDir string) {
	f := &fakeAPIServer{pods: make(map[string]object), changed: make(chan struct{})}
	const pods = "/api/v1/namespaces/{namespace}/pods"
	routes := http.NewServeMux()
	routes.HandleFunc("POST /api/v1/namespaces", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /api/v1/pods", f.read)
	routes.HandleFunc("GET "+pods, f.read)
	for _, route := range []string{"POST " + pods, "PATCH " + pods + "/{name}", "PATCH " + pods + "/{name}/status", "DELETE " + pods + "/{name}"} {
		routes.HandleFunc(route, f.write)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch token := r.Header.Get("Authorization"); {
		case token == "Bearer "+adminToken || len(r.TLS.PeerCertificates) > 0:
			routes.ServeHTTP(w, r)
		case token == "Bearer "+roleLessToken:
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	must(t, err)
	tlsDir = t.TempDir()
	write(t, filepath.Join(tlsDir, "tls.key"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	write(t, filepath.Join(tlsDir, "tls.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server.Listener.Addr().String(), tlsDir
}

func (f *fakeAPIServer) version() string { return strconv.Itoa(len(f.changes) + 1) }

// merged applies a JSON merge patch to a copy.
func merged(original, patch object) object {
	result := object{}
	for name, value := range original {
		result[name] = value
	}
	for name, value := range patch {
		if inner, ok := value.(object); ok {
			old, _ := result[name].(object)
			value = merged(old, inner)
		}
		result[name] = value
		if value == nil {
			delete(result, name)
		}
	}
	return result
}

func (f *fakeAPIServer) write(_ http.ResponseWriter, r *http.Request) {
	var body object
	_ = json.NewDecoder(r.Body).Decode(&body)
	name := r.PathValue("name")
	if r.Method == http.MethodPost {
		name = body["metadata"].(object)["name"].(string)
	}
	key := r.PathValue("namespace") + "/" + name
	if r.Method == http.MethodDelete {
		body = object{"metadata": object{"deletionTimestamp": "2026-01-01T00:00:00Z"}}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = append(f.changes, podChange{before: f.pods[key]})
	if r.FormValue("gracePeriodSeconds") == "0" {
		delete(f.pods, key)
	} else {
		f.pods[key] = merged(merged(f.pods[key], body), object{"metadata": object{"namespace": r.PathValue("namespace"), "resourceVersion": f.version()}})
	}
	f.changes[len(f.changes)-1].after = f.pods[key]
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fakeAPIServer) read(w http.ResponseWriter, r *http.Request) {
	selector, _ := labels.Parse(r.FormValue("labelSelector"))
	selected := func(pod object) bool {
		meta, _ := pod["metadata"].(object)
		given, _ := meta["labels"].(object)
		set := labels.Set{}
		for name, value := range given {
			set[name] = value.(string)
		}
		namespace := r.PathValue("namespace")
		return pod != nil && selector.Matches(set) && (namespace == "" || namespace == meta["namespace"])
	}
	if r.FormValue("watch") == "true" {
		f.watch(w, r, selected)
		return
	}
	f.mu.Lock()
	items, version := []object{}, f.version()
	for _, pod := range f.pods {
		// Like a replica that lags, it has no pods for a client that accepts any version.
		if selected(pod) && r.FormValue("resourceVersion") != "0" {
			items = append(items, pod)
		}
	}
	f.mu.Unlock()
	_ = json.NewEncoder(w).Encode(object{"apiVersion": "v1", "kind": "PodList", "metadata": object{"resourceVersion": version}, "items": items})
}

func (f *fakeAPIServer) watch(w http.ResponseWriter, r *http.Request, selected func(object) bool) {
	version, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	for {
		f.mu.Lock()
		news, changed := f.changes[version-1:], f.changed
		f.mu.Unlock()
		for _, change := range news {
			version++
			kind, pod := "MODIFIED", change.after
			switch was, is := selected(change.before), selected(change.after); {
			case !was && !is:
				continue
			case !was:
				kind = "ADDED"
			case !is:
				kind, pod = "DELETED", merged(change.before, object{"metadata": object{"resourceVersion": strconv.Itoa(version)}})
			}
			_ = json.NewEncoder(w).Encode(object{"type": kind, "object": pod})
		}
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-changed:
		}
	}
}
