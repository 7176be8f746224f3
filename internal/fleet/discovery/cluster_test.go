package discovery

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// e2e/kubernetes starts a real API server that knows these tokens, and gives these flags.
const (
	adminToken    = "admin-secret"
	roleLessToken = "roleless-secret"
)

var (
	realPort   = flag.Int("apiserver-port", 0, "port on 127.0.0.1 of a disposable kube-apiserver, to use in place of the fake")
	realTLSDir = flag.String("apiserver-tls", "", "folder with its tls.crt and tls.key, which it also accepts from a client")
)

// A testCluster is a namespace of its own on an API server. Sources reach that
// through the proxy, and the test directly.
type testCluster struct {
	t               *testing.T
	address, tlsDir string
	namespace       string
	client          *http.Client
	proxy           *proxy
}

func startCluster(t *testing.T) *testCluster {
	c := &testCluster{t: t, address: fmt.Sprint("127.0.0.1:", *realPort), tlsDir: *realTLSDir}
	if *realPort == 0 {
		c.address, c.tlsDir = startFakeAPIServer(t)
	}
	authority, err := os.ReadFile(filepath.Join(c.tlsDir, "tls.crt"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	t.Cleanup(c.client.CloseIdleConnections)
	c.proxy = startProxy(t, c.address)
	c.signInWith("token: " + adminToken)
	return c.inNewNamespace()
}

func (c *testCluster) inNewNamespace() *testCluster {
	other := *c
	other.namespace = "test-" + strings.ToLower(rand.Text())
	c.call(http.MethodPost, "/api/v1/namespaces", object{"metadata": object{"name": other.namespace}})
	return &other
}

// signInWith sets KUBECONFIG. The credentials are the fields of its user.
func (c *testCluster) signInWith(credentials string) {
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	write(c.t, path, fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {%s}}]
`, c.proxy.address, filepath.Join(c.tlsDir, "tls.crt"), credentials))
	c.t.Setenv("KUBECONFIG", path)
}

// follow runs a source, whose rounds are as in production if roundTime is zero.
func (c *testCluster) follow(options KubernetesOptions, roundTime time.Duration) (w *recorder, stop func()) {
	c.t.Helper()
	w = &recorder{}
	source, err := NewKubernetes(options, w.logger())
	must(c.t, err)
	if roundTime != 0 {
		source.(*kubernetesSource).roundTime = roundTime
	}
	return w, w.follow(c.t, source)
}

func (c *testCluster) call(method, path string, body object) {
	c.t.Helper()
	text, err := json.Marshal(body)
	must(c.t, err)
	request, err := http.NewRequest(method, "https://"+c.address+path, bytes.NewReader(text))
	must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if body == nil {
		request.Body, request.ContentLength = nil, 0
	}
	reply, err := c.client.Do(request)
	must(c.t, err)
	defer reply.Body.Close()
	if text, _ := io.ReadAll(reply.Body); reply.StatusCode >= http.StatusMultipleChoices {
		c.t.Fatalf("%s %s: %s %s", method, path, reply.Status, text)
	}
}

func (c *testCluster) pods() string { return "/api/v1/namespaces/" + c.namespace + "/pods" }

// create makes a pending pod. One that has a node is terminated before it is removed.
func (c *testCluster) create(name string, labels map[string]string) {
	c.t.Helper()
	c.call(http.MethodPost, c.pods(), object{
		"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": name, "labels": labels},
		"spec": object{"nodeName": "node", "containers": []object{{"name": "worker", "image": "worker"}}},
	})
}

func (c *testCluster) start(name, ip string, labels map[string]string) {
	c.t.Helper()
	c.create(name, labels)
	c.setStatus(name, ip, "Running", "True")
}

func (c *testCluster) setStatus(name, ip, phase, ready string) {
	c.t.Helper()
	c.call(http.MethodPatch, c.pods()+"/"+name+"/status", object{"status": object{
		"phase": phase, "podIP": ip, "podIPs": []object{{"ip": ip}},
		"conditions": []object{{"type": "Initialized", "status": "True"}, {"type": "Ready", "status": ready}},
	}})
}

func (c *testCluster) setMetadata(name, field, key string, value any) {
	c.t.Helper()
	c.call(http.MethodPatch, c.pods()+"/"+name, object{"metadata": object{field: object{key: value}}})
}

func (c *testCluster) terminate(name string) {
	c.t.Helper()
	c.call(http.MethodDelete, c.pods()+"/"+name, nil)
}

func (c *testCluster) remove(name string) {
	c.t.Helper()
	c.call(http.MethodDelete, c.pods()+"/"+name+"?gracePeriodSeconds=0", nil)
}
