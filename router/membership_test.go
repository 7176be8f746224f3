package router_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// addWorker returns the worker's id, and does not wait for it to join.
func (r *rig) addWorker(worker *workertest.Worker, members ...string) (id string) {
	r.t.Helper()
	body := "{" + strings.Join(append(members, `"url":"`+worker.URL+`"`), ",") + "}"
	return must(strconv.Unquote(jsonAt(r.operate(http.MethodPost, "/workers", body).is(r.t, http.StatusAccepted).body, "worker_id")))
}

func (r *rig) removeWorker(worker *workertest.Worker) {
	r.t.Helper()
	r.operate(http.MethodDelete, "/workers/"+url.PathEscape(worker.URL), "").is(r.t, http.StatusAccepted)
}

func TestAWorkerIsAddedChangedAndRemovedByItsID(t *testing.T) {
	meanwhile(t)
	r, worker := launch(t, router.Options{}), newWorkers(t, 1, workertest.Options{})[0]
	r.post(chatPath, hello.body()).isError(t, http.StatusServiceUnavailable, "no_available_workers")

	added := r.post("/workers", `{"url":"`+worker.URL+`/","priority":7,"labels":{"zone":"a"}}`).is(t, http.StatusAccepted)
	location := added.header.Get("Location")
	id := strings.TrimPrefix(location, "/workers/")
	equal(t, "worker_id", jsonAt(added.body, "worker_id"), strconv.Quote(id))
	r.awaitListed(worker.URL)
	equal(t, "the id on a reply", r.ask(chatPath, hello.body()).header.Get("X-Smg-Routed-Worker-Id"), id)
	equal(t, "the id of a duplicate", r.addWorker(worker, `"priority":1`), id)

	r.operate(http.MethodPut, location, `{"cost":2.5}`).is(t, http.StatusAccepted)
	r.operate(http.MethodPatch, location, `{"labels":{"zone":"b"}}`).is(t, http.StatusAccepted)
	for _, path := range []string{location, "/workers/" + url.PathEscape(worker.URL)} {
		shown := r.get(path).is(t, http.StatusOK).body
		equal(t, "its fields", jsonAt(shown, "priority")+" "+jsonAt(shown, "cost")+" "+jsonAt(shown, "metadata", "zone"), `7 2.5 "b"`)
	}

	r.operate(http.MethodDelete, location, "").is(t, http.StatusAccepted)
	equal(t, "workers listed", len(r.fleet().Workers), 0)
	equal(t, "ready", r.ready(), false)
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
		equal(t, method, jsonAt(r.operate(method, location, "{}").is(t, http.StatusNotFound).body, "code"), `"WORKER_NOT_FOUND"`)
	}
	r.post(chatPath, hello.body()).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	eventually(t, "no connection to it is left", func() bool { return worker.Connections() == 0 })
}

func TestABadWorkerIsRefusedWithTheReason(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{})
	down := newWorkers(t, 1, workertest.Options{Down: true})[0].URL
	for body, want := range map[string]string{
		`hunter2`: "not a JSON object",
		`{}`:      `no \"url\"`,
		`{"url":"` + strings.TrimPrefix(down, "http://") + `"}`:                 "no scheme",
		`{"url":"` + strings.Replace(down, "//", "//user:hunter2@", 1) + `"}`:   "password",
		`{"url":"` + down + `","worker_type":"encode"}`:                         "regular, prefill or decode",
		`{"url":"` + down + `","worker_type":"prefill","bootstrap_port":70000}`: "1 to 65535",
		`{"url":"` + down + `","api_key":"hunter2\r\nX: y"}`:                    "line break",
		`{"url":"` + down + `","priority":"hunter2"}`:                           "priority",
	} {
		got := r.post("/workers", body).is(t, http.StatusBadRequest)
		contains(t, "the error", got.body, want)
		lacks(t, "the error", got.body, "hunter2")
	}
	r.post("/workers", bodyOfSize(100<<10)).isError(t, http.StatusRequestEntityTooLarge, "payload_too_large")
	equal(t, "workers listed", len(r.fleet().Workers), 0)
}

func TestTheOlderWorkerRoutesWaitForHealth(t *testing.T) {
	t.Parallel()
	r, worker := launch(t, router.Options{}), newWorkers(t, 1, workertest.Options{Down: true})[0]
	query := "?url=" + worker.URL
	pending := r.start("/add_worker"+query, "")
	eventually(t, "the worker is found down", func() bool { return strings.Contains(r.get("/workers").body, "refused") })
	equal(t, "replies so far", len(pending), 0)
	worker.Restart()
	equal(t, "the reply", receive(t, pending).is(t, http.StatusOK).body, "Successfully added worker: "+worker.URL)
	r.ask(chatPath, hello.body())

	contains(t, "adding it again", r.post("/add_worker"+query, "").is(t, http.StatusBadRequest).body, "already exists")
	equal(t, "/list_workers", r.get("/list_workers").body, `{"urls":["`+worker.URL+`"]}`)
	equal(t, "the reply", r.ask("/remove_worker"+query, "").body, "Successfully removed worker: "+worker.URL)
	equal(t, "/list_workers", r.get("/list_workers").body, `{"urls":[]}`)
	for _, path := range []string{"/add_worker", "/remove_worker"} {
		contains(t, path, r.post(path, "").is(t, http.StatusBadRequest).body, "?url=")
	}

	worker.Kill()
	pending = r.start("/add_worker"+query, "")
	eventually(t, "the worker is pending", func() bool { return len(r.fleet().Workers) == 1 })
	r.removeWorker(worker)
	contains(t, "the reply", receive(t, pending).is(t, http.StatusBadRequest).body, "removed before")
}

func TestARemovedWorkerFinishesItsRequestsAndGetsNoMore(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 2, inOrder(router.Options{})), make(workertest.Gate)
	removed, other := r.workers[0], r.workers[1]
	removed.Script(heldAtFirstToken(gate))
	streaming, whole := r.open(chatPath, hello.streamed()).stream(), r.start(chatPath, hello.body())
	r.awaitOpen(2)
	r.removeWorker(removed)
	equal(t, "its state", fmt.Sprint(r.view(removed).Status, r.view(removed).Load), "draining2")
	equal(t, "/list_workers", r.get("/list_workers").body, `{"urls":["`+other.URL+`"]}`)
	equal(t, "a new request's worker", r.servedBy(r.ask(chatPath, hello.body())), other)

	// Not even as a last resort.
	other.Kill()
	r.post(chatPath, hello.body()).isError(t, http.StatusBadGateway, "worker_unreachable")
	equal(t, "its calls", len(removed.Calls()), 2)

	gate.Open()
	contains(t, "the stream", streaming.finish().is(t, http.StatusOK).body, "[DONE]")
	equal(t, "the whole reply's worker", r.servedBy(receive(t, whole).is(t, http.StatusOK)), removed)
	eventually(t, "it has gone, with its connections and its series", func() bool {
		return len(r.fleet().Workers) == 1 && removed.Connections() == 0 && !strings.Contains(r.get("/metrics").body, removed.URL)
	})
}

func TestAWorkerThatIsAddedWhileItDrainsKeepsItsLoadAndCache(t *testing.T) {
	meanwhile(t)
	for _, others := range []int{0, 1} {
		r, gate, body := newRig(t, 1+others, inOrder(router.Options{})), make(workertest.Gate), newChat(prose(1000)).body()
		worker := r.workers[0]
		id := r.ask(chatPath, body).header.Get("X-Smg-Routed-Worker-Id")
		worker.Script(heldAtFirstToken(gate))
		streaming := r.open(chatPath, hello.streamed()).stream()
		worker.Script(nil)

		r.removeWorker(worker)
		equal(t, "its id", r.addWorker(worker), id)
		equal(t, "its state", fmt.Sprint(r.view(worker).Status, r.view(worker).Load), "healthy1")
		equal(t, "the prompt still matches", r.ask(chatPath, body).matchedTokens() > 900, true)
		gate.Open()
		streaming.finish().is(t, http.StatusOK)
		equal(t, "its worker once the stream is over", r.servedBy(r.ask(chatPath, body)), worker)
	}
}

func TestRequestsAreRecalledFromAWorkerThatFreezesWhileItDrains(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, inOrder(router.Options{Probe: quickProbes}))
	r.workers[0].Script((*workertest.Call).Hang)
	pending := r.start(chatPath, hello.streamed())
	r.awaitOpen(1)
	r.removeWorker(r.workers[0])
	r.workers[0].Freeze()
	equal(t, "the request's worker", r.servedBy(receive(t, pending).is(t, http.StatusOK)), r.workers[1])
	r.awaitListed(r.workers[1].URL)
}

// awaitGoroutines waits until there are no more than limit.
func awaitGoroutines(t *testing.T, limit int) {
	t.Helper()
	eventually(t, fmt.Sprint("there are ", limit, " goroutines"), func() bool { return runtime.NumGoroutine() <= limit })
}

func TestMemoryLevelsOffAsWorkersComeAndGo(t *testing.T) {
	const workers, batch = 500, 20
	// One server stands for them all: it answers under any first part of the path.
	behind := newWorkers(t, 1, workertest.Options{Info: map[string]any{"filler": prose(4000)}})[0]
	front := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		name, _, _ := strings.Cut(request.URL.Path[1:], "/")
		http.StripPrefix("/"+name, behind).ServeHTTP(writer, request)
	}))
	t.Cleanup(front.Close)
	// Diagnosis takes thousands of requests to reach its bounds, which the soak checks.
	r := launch(t, router.Options{Policy: "round_robin", TokenizerCacheBytes: 16 << 10, DisableDiagnosis: true})
	hot := newChat(prose(500)).body()

	var heap, goroutines int
	for first := 0; first < workers; first += batch {
		var urls []string
		for i := range batch {
			urls = append(urls, fmt.Sprint(front.URL, "/", first+i))
			r.post("/workers", `{"url":"`+urls[i]+`"}`).is(t, http.StatusAccepted)
		}
		r.awaitListed(urls...)
		for range urls {
			r.ask(chatPath, hot)
		}
		for _, url := range urls {
			r.ask("/remove_worker?url="+url, "")
		}
		r.awaitListed()
		behind.ForgetCalls()
		if r.log.reset(); first == 4*batch {
			heap, goroutines = liveHeapBytes(), runtime.NumGoroutine()
		}
	}
	awaitGoroutines(t, goroutines)
	// A worker's metadata alone is 4 KB. The dashboard keeps its sums for a minute.
	const dashboardBytes = 1200
	if growth := liveHeapBytes() - heap; growth > workers*400+(workers-5*batch)*dashboardBytes {
		t.Errorf("the heap grew by %d bytes over the last 400 workers", growth)
	}
	lacks(t, "the metrics", r.get("/metrics").body, front.URL)
}

func TestWorkersFollowTheDiscoveryFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "workers.json")
	write := func(text string) {
		equal(t, "writing the file", os.WriteFile(path+".new", []byte(text), 0o600), nil)
		equal(t, "renaming it", os.Rename(path+".new", path), nil)
	}
	list := func(entries ...map[string]string) { write(`{"workers":` + string(must(json.Marshal(entries))) + `}`) }
	workers := append(newWorkers(t, 2, workertest.Options{}), newWorkers(t, 1, workertest.Options{Key: "own-key"})...)
	fixed, leaving, joining := workers[0], workers[1], workers[2]
	list(map[string]string{"url": leaving.URL}, map[string]string{"url": fixed.URL})
	r := launch(t, router.Options{Policy: "round_robin", WorkerURLs: []string{fixed.URL}, Discovery: router.DiscoveryOptions{File: path}}, workers...)
	r.awaitListed(fixed.URL, leaving.URL)

	gate := make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	streams := []*stream{r.open(chatPath, hello.streamed()).stream(), r.open(chatPath, hello.streamed()).stream()}
	write(`{"workers": [`)
	eventually(t, "the bad file is logged", func() bool { return strings.Contains(r.log.String(), "unusable") })
	r.awaitListed(fixed.URL, leaving.URL)

	list(map[string]string{"url": joining.URL, "api_key": "own-key"})
	r.awaitStatus(leaving, "draining")
	gate.Open()
	for _, stream := range streams {
		contains(t, "a stream", stream.finish().is(t, http.StatusOK).body, "[DONE]")
	}
	r.awaitListed(fixed.URL, joining.URL)
	r.forgetCalls()
	r.ask(chatPath, hello.body())
	r.ask(chatPath, hello.body())
	equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 0 1]")
}

func TestARouterThatIsItsOwnWorkerSaysSoAndDoesNotLoop(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{})
	r.operate(http.MethodPost, "/workers", `{"url":"`+r.url+`"}`).is(t, http.StatusAccepted)
	eventually(t, "the loop is named", func() bool { return strings.Contains(r.fleet().Workers[0].Reason, "the router itself") })
	equal(t, "its status", r.fleet().Workers[0].Status, "pending")
	r.post(chatPath, hello.body()).isError(t, http.StatusLoopDetected, "routing_loop")
}

func TestAShutdownDoesNotWaitForAWorkerToBeAdded(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{ShutdownDelay: -1})
	adding := r.start("/add_worker?url="+newWorkers(t, 1, workertest.Options{Down: true})[0].URL, "")
	eventually(t, "it is listed", func() bool { return len(r.fleet().Workers) == 1 })
	r.stopped = true
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	equal(t, "Shutdown's error", r.router.Shutdown(ctx), nil)
	receive(t, adding).is(t, http.StatusBadRequest)
}
