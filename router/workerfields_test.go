package router_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestAChangeThatCannotBeMadeIsRefusedWhole(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	path := "/workers/" + r.view(r.workers[0]).ID
	for body, want := range map[string]string{
		`{"cost":3,"apikey":"hunter2"}`:                    "apikey cannot be changed",
		`{"cost":3,"worker_type":"decode","model_id":"b"}`: "model_id, worker_type cannot",
		`{"cost":3,"health":{"timeout_secs":1}}`:           "api_key, labels, priority, cost",
		`{"cost":3,"disable_health_check":null}`:           "disable_health_check cannot",
		`{"cost":3,"labels":{"zone":null}}`:                "an object of strings",
		`{"cost":3,"api_key":["hunter2"]}`:                 "api_key has the wrong type",
		`{"cost":3}{"api_key":"hunter2"}`:                  "not a JSON object",
		`null`:                                             "not a JSON object",
	} {
		for _, method := range []string{http.MethodPatch, http.MethodPut} {
			got := r.operate(method, path, body).is(t, http.StatusBadRequest).body
			contains(t, body, got, want)
			lacks(t, body, got, "hunter2")
		}
	}
	equal(t, "its cost", jsonAt(r.get(path).body, "cost"), "1")
}

func TestAChangeSaysWhatHasNoEffect(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	path := "/workers/" + r.view(r.workers[0]).ID
	for _, test := range []struct{ body, message, ignored string }{
		{`{"api_key":"hunter2"}`, `"The worker is updated."`, "absent"},
		{`{"cost":4,"priority":2}`, "no effect on placement: priority, cost.", "absent"},
		{`{"api_key":null,"cost":4}`, "null leaves a field as it is: api_key.", `["api_key"]`},
		{`{}`, "no change", "absent"},
	} {
		got := r.operate(http.MethodPatch, path, test.body).is(t, http.StatusAccepted).body
		contains(t, test.body, jsonAt(got, "message"), test.message)
		equal(t, test.body, jsonAt(got, "ignored"), test.ignored)
		lacks(t, test.body, got, "hunter2")
	}
}

func TestANewWorkersIgnoredFieldsAreNamed(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{})
	for _, test := range []struct{ name, fields, message, ignored string }{
		{"all that works", `"worker_type":"Prefill","bootstrap_port":9001,"model_id":"m","api_key":"hunter2","disable_health_check":true`, `answers."`, "absent"},
		{"nulls", `"bootstrap_port":null,"api_key":null,"labels":null`, `answers."`, "absent"},
		{"what is only shown", `"priority":80,"labels":{"rack":"r1"}`, "no effect on placement: labels, priority.", "absent"},
		{"a port for a decode worker", `"worker_type":"decode","bootstrap_port":9001`, "no prefill worker", `["bootstrap_port"]`},
		{"sglang_router's", `"runtime":"sglang","health_check_timeout_secs":30,"dp_aware":false,"tool_parser":null`,
			"no such setting", `["dp_aware","health_check_timeout_secs","runtime","tool_parser"]`},
		{"SMG's", `"models":[{"id":"m"}],"connection_mode":"http","health":{"failure_threshold":1}`, "no such setting", `["connection_mode","health","models"]`},
		{"a misspelt key", `"api-key":"hunter2"`, "api-key", `["api-key"]`},
	} {
		worker := newWorkers(t, 1, workertest.Options{})[0]
		got := r.post("/workers", `{"url":"`+worker.URL+`",`+test.fields+`}`).is(t, http.StatusAccepted).body
		contains(t, test.name, jsonAt(got, "message"), test.message)
		equal(t, test.name, jsonAt(got, "ignored"), test.ignored)
		lacks(t, test.name, got, "hunter2")
		r.awaitStatus(worker, "healthy")
	}
}

func TestAddingAWorkerAgainNamesAllThatIsIgnored(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	url := r.workers[0].URL
	equal(t, "with the URL alone", jsonAt(r.post("/workers", `{"url":"`+url+`"}`).is(t, http.StatusAccepted).body, "ignored"), "absent")
	got := r.post("/workers", `{"url":"`+url+`","worker_type":"decode","api_key":"hunter2","cost":2,"kv_role":"kv_both"}`).is(t, http.StatusAccepted).body
	equal(t, "ignored", jsonAt(got, "ignored"), `["api_key","cost","kv_role","worker_type"]`)
	lacks(t, "the reply", got, "hunter2")
	equal(t, "its role", r.view(r.workers[0]).Role, "regular")
}

func TestAWorkerThatIsTakenBackSaysThatItsProbesGoOn(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 1, router.Options{}), make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	streaming := r.open(chatPath, hello.streamed()).stream()
	r.removeWorker(r.workers[0])
	got := r.post("/workers", `{"url":"`+r.workers[0].URL+`","disable_health_check":true}`).is(t, http.StatusAccepted)
	equal(t, "ignored", jsonAt(got.body, "ignored"), `["disable_health_check"]`)
	equal(t, "what is shown", jsonAt(r.get(got.header.Get("Location")).body, "disable_health_check"), "false")
	gate.Open()
	streaming.finish().is(t, http.StatusOK)
}

func TestAddWorkerSaysWhatItIgnores(t *testing.T) {
	meanwhile(t)
	r, worker := launch(t, router.Options{}), newWorkers(t, 1, workertest.Options{Key: "first-hunter2"})[0]
	path := "/add_worker?url=" + worker.URL
	added := r.post(path+"&api_key=first-hunter2&worker_type=decode", "").is(t, http.StatusOK).body
	contains(t, "the reply", added, "only url and api_key: worker_type")

	// It must not wait for a worker to be mended by a key that it drops.
	worker.Change(func(options *workertest.Options) { options.Key = "second-hunter2" })
	r.reread()
	r.awaitStatus(worker, "unhealthy")
	refused := r.post(path+"&api_key=second-hunter2", "").is(t, http.StatusBadRequest).body
	contains(t, "the reply", refused, "PATCH /workers/"+r.view(worker).ID)
	lacks(t, "the replies", added+refused, "hunter2")
}

// addAgain offers a worker that the router has to both routes that add one.
func (r *rig) addAgain(worker *workertest.Worker) {
	r.t.Helper()
	contains(r.t, "POST /workers", r.post("/workers", `{"url":"`+worker.URL+`/"}`).is(r.t, http.StatusAccepted).body, "unchanged")
	contains(r.t, "/add_worker", r.post("/add_worker?url="+worker.URL, "").is(r.t, http.StatusBadRequest).body, "already exists")
}

func TestDiscoveryKeepsAWorkerThatIsAddedAgain(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "workers.json")
	list := func(entries ...string) {
		equal(t, "writing the file", os.WriteFile(path+".new", []byte(`{"workers":[`+strings.Join(entries, ",")+`]}`), 0o600), nil)
		equal(t, "renaming it", os.Rename(path+".new", path), nil)
	}
	worker := newWorkers(t, 1, workertest.Options{Key: "old-key"})[0]
	list(`{"url":"` + worker.URL + `","api_key":"old-key"}`)
	r := launch(t, router.Options{Discovery: router.DiscoveryOptions{File: path}})
	r.awaitListed(worker.URL)
	r.addAgain(worker)

	worker.Change(func(options *workertest.Options) { options.Key = "new-key" })
	r.reread()
	r.awaitStatus(worker, "unhealthy")
	list(`{"url":"` + worker.URL + `","api_key":"new-key"}`)
	r.awaitStatus(worker, "healthy")
	r.ask(chatPath, hello.body())

	list()
	r.awaitListed()
}

func TestTheOptionsKeepAWorkerThatIsAddedAgain(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, router.Options{})
	r.addAgain(r.workers[1])
	r.reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[:1] })
	r.awaitListed(r.workers[0].URL)
}
