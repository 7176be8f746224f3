package router_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestAChangeThatCannotBeMadeIsRefusedWhole(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	path := "/workers/" + r.View(r.Workers[0]).ID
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
			got := r.Operate(method, path, body).Is(t, http.StatusBadRequest).Body
			rt.Contains(t, body, got, want)
			rt.Lacks(t, body, got, "hunter2")
		}
	}
	rt.Equal(t, "its cost", rt.JSONAt(r.Get(path).Body, "cost"), "1")
}

func TestAChangeSaysWhatHasNoEffect(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	path := "/workers/" + r.View(r.Workers[0]).ID
	for _, test := range []struct{ body, message, ignored string }{
		{`{"api_key":"hunter2"}`, `"The worker is updated."`, "absent"},
		{`{"cost":4,"priority":2}`, "no effect on placement: priority, cost.", "absent"},
		{`{"api_key":null,"cost":4}`, "null leaves a field as it is: api_key.", `["api_key"]`},
		{`{}`, "no change", "absent"},
	} {
		got := r.Operate(http.MethodPatch, path, test.body).Is(t, http.StatusAccepted).Body
		rt.Contains(t, test.body, rt.JSONAt(got, "message"), test.message)
		rt.Equal(t, test.body, rt.JSONAt(got, "ignored"), test.ignored)
		rt.Lacks(t, test.body, got, "hunter2")
	}
}

func TestANewWorkersIgnoredFieldsAreNamed(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{})
	for _, test := range []struct{ name, fields, message, ignored string }{
		{"all that works", `"worker_type":"Prefill","bootstrap_port":9001,"model_id":"m","api_key":"hunter2","disable_health_check":true`, `answers."`, "absent"},
		{"nulls", `"bootstrap_port":null,"api_key":null,"labels":null`, `answers."`, "absent"},
		{"what is only shown", `"priority":80,"labels":{"rack":"r1"}`, "no effect on placement: priority.", "absent"},
		{"a port for a decode worker", `"worker_type":"decode","bootstrap_port":9001`, "no prefill worker", `["bootstrap_port"]`},
		{"sglang_router's", `"runtime":"sglang","health_check_timeout_secs":30,"dp_aware":false,"tool_parser":null`,
			"no such setting", `["dp_aware","health_check_timeout_secs","runtime","tool_parser"]`},
		{"SMG's", `"models":[{"id":"m"}],"connection_mode":"http","health":{"failure_threshold":1}`, "no such setting", `["connection_mode","health","models"]`},
		{"a misspelt key", `"api-key":"hunter2"`, "api-key", `["api-key"]`},
	} {
		worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
		got := r.Post("/workers", `{"url":"`+worker.URL+`",`+test.fields+`}`).Is(t, http.StatusAccepted).Body
		rt.Contains(t, test.name, rt.JSONAt(got, "message"), test.message)
		rt.Equal(t, test.name, rt.JSONAt(got, "ignored"), test.ignored)
		rt.Lacks(t, test.name, got, "hunter2")
		r.AwaitStatus(worker, "healthy")
	}
}

func TestAddingAWorkerAgainNamesAllThatIsIgnored(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	url := r.Workers[0].URL
	rt.Equal(t, "with the URL alone", rt.JSONAt(r.Post("/workers", `{"url":"`+url+`"}`).Is(t, http.StatusAccepted).Body, "ignored"), "absent")
	got := r.Post("/workers", `{"url":"`+url+`","worker_type":"decode","api_key":"hunter2","cost":2,"kv_role":"kv_both"}`).Is(t, http.StatusAccepted).Body
	rt.Equal(t, "ignored", rt.JSONAt(got, "ignored"), `["api_key","cost","kv_role","worker_type"]`)
	rt.Lacks(t, "the reply", got, "hunter2")
	rt.Equal(t, "its role", r.View(r.Workers[0]).Role, "regular")
}

func TestAWorkerThatIsTakenBackSaysThatItsProbesGoOn(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 1, router.Options{}), make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	streaming := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	r.RemoveWorker(r.Workers[0])
	got := r.Post("/workers", `{"url":"`+r.Workers[0].URL+`","disable_health_check":true}`).Is(t, http.StatusAccepted)
	rt.Equal(t, "ignored", rt.JSONAt(got.Body, "ignored"), `["disable_health_check"]`)
	rt.Equal(t, "what is shown", rt.JSONAt(r.Get(got.Header.Get("Location")).Body, "disable_health_check"), "false")
	gate.Open()
	streaming.Finish().Is(t, http.StatusOK)
}

func TestAddWorkerSaysWhatItIgnores(t *testing.T) {
	rt.Meanwhile(t)
	r, worker := rt.Launch(t, router.Options{}), rt.NewWorkers(t, 1, workertest.Options{Key: "first-hunter2"})[0]
	path := "/add_worker?url=" + worker.URL
	added := r.Post(path+"&api_key=first-hunter2&worker_type=decode", "").Is(t, http.StatusOK).Body
	rt.Contains(t, "the reply", added, "only url and keys: worker_type")

	// It must not wait for a worker to be mended by a key that it drops.
	worker.Change(func(options *workertest.Options) { options.Key = "second-hunter2" })
	r.Reread()
	r.AwaitStatus(worker, "unhealthy")
	refused := r.Post(path+"&api_key=second-hunter2", "").Is(t, http.StatusBadRequest).Body
	rt.Contains(t, "the reply", refused, "PATCH /workers/"+r.View(worker).ID)
	rt.Lacks(t, "the replies", added+refused, "hunter2")
}

// addAgain offers a worker that the router has to both routes that add one.
func addAgain(r *rt.Rig, worker *workertest.Worker) {
	r.T.Helper()
	rt.Contains(r.T, "POST /workers", r.Post("/workers", `{"url":"`+worker.URL+`/"}`).Is(r.T, http.StatusAccepted).Body, "unchanged")
	rt.Contains(r.T, "/add_worker", r.Post("/add_worker?url="+worker.URL, "").Is(r.T, http.StatusBadRequest).Body, "already exists")
}

func TestDiscoveryKeepsAWorkerThatIsAddedAgain(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "workers.json")
		list := func(entries ...string) {
			rt.Equal(t, "writing the file", os.WriteFile(path+".new", []byte(`{"workers":[`+strings.Join(entries, ",")+`]}`), 0o600), nil)
			rt.Equal(t, "renaming it", os.Rename(path+".new", path), nil)
		}
		worker := rt.NewWorkers(t, 1, workertest.Options{Key: "old-key"})[0]
		list(`{"url":"` + worker.URL + `","api_key":"old-key"}`)
		r := rt.Launch(t, router.Options{Discovery: router.DiscoveryOptions{File: path}})
		r.AwaitListed(worker.URL)
		addAgain(r, worker)

		worker.Change(func(options *workertest.Options) { options.Key = "new-key" })
		r.Reread()
		r.AwaitStatus(worker, "unhealthy")
		list(`{"url":"` + worker.URL + `","api_key":"new-key"}`)
		r.AwaitStatus(worker, "healthy")
		r.Ask(rt.ChatPath, rt.Hello.Body())

		list()
		r.AwaitListed()
	})
}

func TestTheOptionsKeepAWorkerThatIsAddedAgain(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, router.Options{})
	addAgain(r, r.Workers[1])
	r.Reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[:1] })
	r.AwaitListed(r.Workers[0].URL)
}
