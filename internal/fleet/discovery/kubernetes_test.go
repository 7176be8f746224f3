package discovery

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	shortRound = 500 * time.Millisecond

	// Nothing in this package connects to a pod.
	workerA, workerB = "regular 127.0.0.2:80", "regular 127.0.0.3:80"
	bothWorkers      = workerA + ", " + workerB
)

var sglang = map[string]string{"app": "sglang"}

func (c *testCluster) followTwoPods(roundTime time.Duration) *recorder {
	c.t.Helper()
	c.start("a", "127.0.0.2", sglang)
	c.start("b", "127.0.0.3", sglang)
	w, _ := c.follow(KubernetesOptions{Selector: sglang, Namespace: c.namespace}, roundTime)
	w.awaitList(c.t, bothWorkers)
	// The watch is known to be open once a change has come through it.
	c.setStatus("a", "127.0.0.2", "Running", "False")
	w.awaitList(c.t, workerB)
	c.setStatus("a", "127.0.0.2", "Running", "True")
	w.awaitList(c.t, bothWorkers)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lists = w.lists[len(w.lists)-1:]
	return w
}

func TestKubernetesFindsOnlyPodsThatCanServe(t *testing.T) {
	c := startCluster(t)
	selector := map[string]string{"app": "sglang", "example.com/run": c.namespace}
	c.start("ipv4", "127.0.0.2", selector)
	c.start("ipv6", "::1", selector)
	c.start("same-address", "127.0.0.2", selector)
	c.start("one-label", "127.0.0.3", sglang)
	c.create("pending", selector)
	c.create("unready", selector)
	c.setStatus("unready", "127.0.0.4", "Running", "False")
	c.create("failed", selector)
	c.setStatus("failed", "127.0.0.5", "Failed", "True")
	c.start("terminating", "127.0.0.6", selector)
	c.terminate("terminating")
	other := c.inNewNamespace()
	other.start("elsewhere", "127.0.0.7", selector)

	const here, there = "regular 127.0.0.2:8000, regular [::1]:8000", "regular 127.0.0.7:8000"
	w, _ := c.follow(KubernetesOptions{Selector: selector, Namespace: c.namespace, Port: 8000}, 0)
	w.awaitList(t, here)
	w.wantHistory(t, here)
	if got, want := w.lists[0][0].Labels, labels.Merge(selector, labels.Set{"namespace": c.namespace, "pod": "ipv4"}); !maps.Equal(got, want) {
		t.Errorf("the labels are %v, want %v", got, want)
	}

	everywhere := here + ", " + there
	if other.namespace < c.namespace {
		everywhere = there + ", " + here
	}
	w, _ = c.follow(KubernetesOptions{Selector: selector, Port: 8000}, 0)
	w.awaitList(t, everywhere)
	w.wantLogged(t, "level=WARN", 0)
}

func TestKubernetesRoles(t *testing.T) {
	c := startCluster(t)
	role := func(name string) map[string]string { return map[string]string{"app": "sglang", "role": name} }
	c.start("p1", "127.0.0.2", role("prefill"))
	c.setMetadata("p1", "annotations", bootstrapPortAnnotation, "8998")
	c.start("p2", "127.0.0.3", role("prefill"))
	c.setMetadata("p2", "annotations", bootstrapPortAnnotation, "65536")
	c.start("d", "127.0.0.4", role("decode"))
	c.setMetadata("d", "annotations", bootstrapPortAnnotation, "8998")
	c.start("r", "127.0.0.5", sglang)
	w, _ := c.follow(KubernetesOptions{Selector: sglang, PrefillSelector: role("prefill"), DecodeSelector: role("decode"), Namespace: c.namespace}, 0)
	const first = "prefill 127.0.0.2:80/8998, prefill 127.0.0.3:80, decode 127.0.0.4:80, regular 127.0.0.5:80"
	w.awaitList(t, first)
	w.wantHistory(t, first)

	c.setMetadata("p1", "annotations", bootstrapPortAnnotation, "9000")
	c.setMetadata("d", "labels", "role", "prefill")
	w.awaitList(t, "prefill 127.0.0.4:80/8998, prefill 127.0.0.2:80/9000, prefill 127.0.0.3:80, regular 127.0.0.5:80")
	w.wantLogged(t, "is no port", 1)
	w.wantLogged(t, "pod="+c.namespace+"/p2", 1)
}

func TestKubernetesPodChanges(t *testing.T) {
	c := startCluster(t)
	w := c.followTwoPods(0)
	want := []string{bothWorkers}
	expect := func(list string) {
		t.Helper()
		w.awaitList(t, list)
		want = append(want, list)
	}
	c.start("c", "127.0.0.4", sglang)
	expect(bothWorkers + ", regular 127.0.0.4:80")

	c.setMetadata("a", "labels", "app", "quarantined")
	expect(workerB + ", regular 127.0.0.4:80")

	c.setStatus("b", "127.0.0.3", "Running", "False")
	expect("regular 127.0.0.4:80")
	c.terminate("b")
	c.remove("b")
	c.setMetadata("c", "annotations", "note", "changes no worker")

	c.setStatus("c", "127.0.0.5", "Running", "True")
	expect("regular 127.0.0.5:80")

	c.start("b", "127.0.0.6", sglang)
	expect("regular 127.0.0.6:80, regular 127.0.0.5:80")
	c.terminate("c")
	expect("regular 127.0.0.6:80")
	c.remove("b")
	expect("")
	w.wantHistory(t, want...)
}

func TestKubernetesMissedDeleteWhileCut(t *testing.T) {
	c := startCluster(t)
	w := c.followTwoPods(0)
	accepted := c.proxy.accepted.Load()
	c.proxy.cut()
	c.remove("a")
	w.await(t, "a refused connection", func() bool { return c.proxy.accepted.Load() > accepted })
	w.wantHistory(t, bothWorkers)
	c.proxy.restore()
	w.awaitList(t, workerB)
	w.wantHistory(t, bothWorkers, workerB)
}

func TestKubernetesMissedDeleteWhileMuted(t *testing.T) {
	c := startCluster(t)
	w := c.followTwoPods(shortRound)
	c.proxy.mute()
	c.proxy.restore()
	c.remove("a")
	w.awaitList(t, workerB)
	w.wantHistory(t, bothWorkers, workerB)
}

func TestKubernetesKeepsItsWorkersThroughAnOutage(t *testing.T) {
	c := startCluster(t)
	w := c.followTwoPods(shortRound)
	c.proxy.mute()
	c.remove("a")
	w.awaitLog(t, "the API server does not answer", 1)
	w.wantHistory(t, bothWorkers)

	c.proxy.restore()
	w.awaitList(t, workerB)
	w.awaitLog(t, "pods are being watched again", 1)
	w.wantHistory(t, bothWorkers, workerB)
}

func TestKubernetesTakesEachKindOfCredentials(t *testing.T) {
	c := startCluster(t)
	c.start("a", "127.0.0.2", sglang)
	tokenFile := filepath.Join(t.TempDir(), "token")
	write(t, tokenFile, adminToken)
	const version = `"apiVersion": "client.authentication.k8s.io/v1"`
	for _, credentials := range []string{
		fmt.Sprintf("tokenFile: %q", tokenFile),
		fmt.Sprintf("client-certificate: %q, client-key: %q", filepath.Join(c.tlsDir, "tls.crt"), filepath.Join(c.tlsDir, "tls.key")),
		fmt.Sprintf(`exec: {%s, interactiveMode: Never, command: echo, args: ['{%[1]s, "kind": "ExecCredential", "status": {"token": %q}}']}`, version, adminToken),
	} {
		c.signInWith(credentials)
		w, _ := c.follow(KubernetesOptions{Selector: sglang, Namespace: c.namespace}, 0)
		w.awaitList(t, workerA)
	}
}

func TestKubernetesNamesTheFixForARefusal(t *testing.T) {
	for name, test := range map[string]struct{ token, namespace, want string }{
		"no Role":        {roleLessToken, "models", "a Role with list and watch on pods in the namespace models"},
		"no ClusterRole": {roleLessToken, "", "a ClusterRole with list and watch on pods, or give --service-discovery-namespace"},
		"stale token":    {"stale-secret", "models", "renew the token"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t)
			c.signInWith("token: " + test.token)
			// Each of the two informers is refused.
			w, stop := c.follow(KubernetesOptions{Selector: sglang, DecodeSelector: sglang, Namespace: test.namespace}, 0)
			w.awaitLog(t, test.want, 1)
			w.await(t, "both refusals", func() bool { return c.proxy.accepted.Load() >= 2 && c.proxy.open.Load() == 0 })
			stop()
			w.wantHistory(t)
			w.wantLogged(t, "level=WARN", 1)
			w.wantLogged(t, "level=ERROR", 0)
			w.wantLogged(t, "secret", 0)
		})
	}
}

func TestKubernetesLogsToOurLogger(t *testing.T) {
	c := startCluster(t)
	w, _ := c.follow(KubernetesOptions{Selector: sglang, Namespace: c.namespace}, shortRound)
	w.awaitLog(t, "Caches populated", 2) // client-go's own line, once a round
	w.awaitList(t, "")
	w.wantHistory(t, "")
	w.wantLogged(t, `selectors="app=sglang" namespace=`+c.namespace, 1)
	w.wantLogged(t, "secret", 0)
}

func TestKubernetesLeavesNothingRunning(t *testing.T) {
	for name, fail := range map[string]func(*proxy){"watching": func(*proxy) {}, "cut": (*proxy).cut, "muted": (*proxy).mute} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t)
			c.client.CloseIdleConnections()
			before := goleak.IgnoreCurrent()
			fail(c.proxy)
			w, stop := c.follow(KubernetesOptions{Selector: sglang, Namespace: c.namespace}, 0)
			w.await(t, "a connection", func() bool { return c.proxy.accepted.Load() > 0 })
			if name == "watching" {
				w.await(t, "the watch", func() bool { return c.proxy.accepted.Load() > 1 })
			}
			stop()
			goleak.VerifyNone(t, before)
		})
	}
}

func TestBadKubernetesOptions(t *testing.T) {
	kubeconfig := func(text string) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		write(t, path, text)
		return path
	}
	missing, good := filepath.Join(t.TempDir(), "missing"), KubernetesOptions{Selector: sglang}
	for _, test := range []struct {
		options          KubernetesOptions
		kubeconfig, want string
	}{
		{KubernetesOptions{}, missing, "no pod would be selected"},
		{KubernetesOptions{Selector: sglang, Port: 65536}, missing, "the port is 65536"},
		{KubernetesOptions{Selector: sglang, Namespace: "a/b"}, missing, `"a/b" is not a namespace`},
		{KubernetesOptions{DecodeSelector: map[string]string{"app": "a,b"}}, missing, "the selector of decode workers"},
		{KubernetesOptions{PrefillSelector: sglang, DecodeSelector: sglang}, missing, "matches every decode pod too"},
		{good, missing, "which is missing or empty"},
		{good, kubeconfig("users: [{user: {token: secret"), "mend the file"},
		{good, kubeconfig("users: [{name: a, user: {token: secret}}]\ncurrent-context: gone"), "the kubeconfig is unusable"},
	} {
		t.Setenv("KUBECONFIG", test.kubeconfig)
		if _, err := NewKubernetes(test.options, new(recorder).logger()); err == nil ||
			!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestPodKeepsOnlyWhatIsNeeded(t *testing.T) {
	var got pod
	must(t, json.Unmarshal([]byte(`{
		"metadata": {"name": "a", "namespace": "b", "resourceVersion": "7", "labels": {"app": "sglang"}, "managedFields": [{"manager": "helm"}],
			"annotations": {"sglang.ai/bootstrap-port": "8998", "other": "text"}},
		"spec": {"containers": [{"env": [{"name": "HF_TOKEN", "value": "secret"}]}]},
		"status": {"phase": "Running", "podIP": "127.0.0.2", "conditions": [{"type": "Ready", "status": "True"}]}}`), &got))
	want := pod{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: "b", ResourceVersion: "7", Labels: map[string]string{"app": "sglang"}},
		address:    netip.MustParseAddr("127.0.0.2"), bootstrapPort: "8998",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
