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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestAWorkerIsAddedChangedAndRemovedByItsID(t *testing.T) {
	rt.Meanwhile(t)
	r, worker := rt.Launch(t, router.Options{}), rt.NewWorkers(t, 1, workertest.Options{})[0]
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")

	added := r.Post("/workers", `{"url":"`+worker.URL+`/","priority":7,"labels":{"zone":"a"}}`).Is(t, http.StatusAccepted)
	location := added.Header.Get("Location")
	id := strings.TrimPrefix(location, "/workers/")
	rt.Equal(t, "worker_id", rt.JSONAt(added.Body, "worker_id"), strconv.Quote(id))
	r.AwaitListed(worker.URL)
	rt.Equal(t, "the id on a reply", r.Ask(rt.ChatPath, rt.Hello.Body()).Header.Get("X-Smg-Routed-Worker-Id"), id)
	rt.Equal(t, "the id of a duplicate", r.AddWorker(worker, `"priority":1`), id)

	r.Operate(http.MethodPut, location, `{"cost":2.5}`).Is(t, http.StatusAccepted)
	r.Operate(http.MethodPatch, location, `{"labels":{"zone":"b"}}`).Is(t, http.StatusAccepted)
	for _, path := range []string{location, "/workers/" + url.PathEscape(worker.URL)} {
		shown := r.Get(path).Is(t, http.StatusOK).Body
		rt.Equal(t, "its fields", rt.JSONAt(shown, "priority")+" "+rt.JSONAt(shown, "cost")+" "+rt.JSONAt(shown, "metadata", "zone"), `7 2.5 "b"`)
	}

	r.Operate(http.MethodDelete, location, "").Is(t, http.StatusAccepted)
	rt.Equal(t, "workers listed", len(r.Fleet().Workers), 0)
	rt.Equal(t, "ready", r.Ready(), false)
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
		rt.Equal(t, method, rt.JSONAt(r.Operate(method, location, "{}").Is(t, http.StatusNotFound).Body, "code"), `"WORKER_NOT_FOUND"`)
	}
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Eventually(t, "no connection to it is left", func() bool { return worker.Connections() == 0 })
}

func TestABadWorkerIsRefusedWithTheReason(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{})
	down := rt.NewWorkers(t, 1, workertest.Options{Down: true})[0].URL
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
		got := r.Post("/workers", body).Is(t, http.StatusBadRequest)
		rt.Contains(t, "the error", got.Body, want)
		rt.Lacks(t, "the error", got.Body, "hunter2")
	}
	r.Post("/workers", bodyOfSize(100<<10)).IsError(t, http.StatusRequestEntityTooLarge, "payload_too_large")
	rt.Equal(t, "workers listed", len(r.Fleet().Workers), 0)
}

func TestTheOlderWorkerRoutesWaitForHealth(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, worker := rt.Launch(t, router.Options{}), rt.NewWorkers(t, 1, workertest.Options{Down: true})[0]
		query := "?url=" + worker.URL
		pending := r.Start("/add_worker"+query, "")
		rt.Eventually(t, "the worker is found down", func() bool { return strings.Contains(r.Get("/workers").Body, "refused") })
		rt.Equal(t, "replies so far", len(pending), 0)
		worker.Restart()
		rt.Equal(t, "the reply", rt.Receive(t, pending).Is(t, http.StatusOK).Body, "Successfully added worker: "+worker.URL)
		r.Ask(rt.ChatPath, rt.Hello.Body())

		rt.Contains(t, "adding it again", r.Post("/add_worker"+query, "").Is(t, http.StatusBadRequest).Body, "already exists")
		rt.Equal(t, "/list_workers", r.Get("/list_workers").Body, `{"urls":["`+worker.URL+`"]}`)
		rt.Equal(t, "the reply", r.Ask("/remove_worker"+query, "").Body, "Successfully removed worker: "+worker.URL)
		rt.Equal(t, "/list_workers", r.Get("/list_workers").Body, `{"urls":[]}`)
		for _, path := range []string{"/add_worker", "/remove_worker"} {
			rt.Contains(t, path, r.Post(path, "").Is(t, http.StatusBadRequest).Body, "?url=")
		}

		worker.Kill()
		pending = r.Start("/add_worker"+query, "")
		rt.Eventually(t, "the worker is pending", func() bool { return len(r.Fleet().Workers) == 1 })
		r.RemoveWorker(worker)
		rt.Contains(t, "the reply", rt.Receive(t, pending).Is(t, http.StatusBadRequest).Body, "removed before")
	})
}

func TestARemovedWorkerFinishesItsRequestsAndGetsNoMore(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 2, rt.InOrder(router.Options{})), make(workertest.Gate)
	removed, other := r.Workers[0], r.Workers[1]
	removed.Script(rt.HeldAtFirstToken(gate))
	streaming, whole := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream(), r.Start(rt.ChatPath, rt.Hello.Body())
	r.AwaitOpen(2)
	r.RemoveWorker(removed)
	rt.Equal(t, "its state", fmt.Sprint(r.View(removed).Status, r.View(removed).Load), "draining2")
	rt.Equal(t, "/list_workers", r.Get("/list_workers").Body, `{"urls":["`+other.URL+`"]}`)
	rt.Equal(t, "a new request's worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), other)

	// Not even as a last resort.
	other.Kill()
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusBadGateway, "worker_unreachable")
	rt.Equal(t, "its calls", len(removed.Calls()), 2)

	gate.Open()
	rt.Contains(t, "the stream", streaming.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	rt.Equal(t, "the whole reply's worker", r.ServedBy(rt.Receive(t, whole).Is(t, http.StatusOK)), removed)
	rt.Eventually(t, "it has gone, with its connections and its series", func() bool {
		return len(r.Fleet().Workers) == 1 && removed.Connections() == 0 && !strings.Contains(r.Get("/metrics").Body, removed.URL)
	})
}

func TestRequestsAreMovedOffAWorkerThatFreezesWhileItDrains(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 2, rt.InOrder(router.Options{Probe: quickProbes}))
		r.Workers[0].Script((*workertest.Call).Hang)
		pending := r.Start(rt.ChatPath, rt.Hello.Streamed())
		r.AwaitOpen(1)
		r.RemoveWorker(r.Workers[0])
		r.Workers[0].Freeze()
		rt.Equal(t, "the request's worker", r.ServedBy(rt.Receive(t, pending).Is(t, http.StatusOK)), r.Workers[1])
		r.AwaitListed(r.Workers[1].URL)
	})
}

func TestMemoryLevelsOffAsWorkersComeAndGo(t *testing.T) {
	const warmUp, measured, batch = 60, 200, 20
	// One server stands for them all: it answers under any first part of the path.
	behind := rt.NewWorkers(t, 1, workertest.Options{Info: map[string]any{"filler": rt.Prose(4000)}})[0]
	front := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		name, _, _ := strings.Cut(request.URL.Path[1:], "/")
		http.StripPrefix("/"+name, behind).ServeHTTP(writer, request)
	}))
	t.Cleanup(front.Close)
	// Diagnosis takes thousands of requests to reach its bounds, which the soak checks.
	r := rt.Launch(t, router.Options{Policy: "round_robin", TokenizerCacheBytes: 16 << 10, DisableDiagnosis: true})
	hot := rt.NewChat(rt.Prose(500)).Body()

	var heap, goroutines int
	for first := 0; first < warmUp+measured; first += batch {
		var urls []string
		for i := range batch {
			urls = append(urls, fmt.Sprint(front.URL, "/", first+i))
			r.Post("/workers", `{"url":"`+urls[i]+`"}`).Is(t, http.StatusAccepted)
		}
		r.AwaitListed(urls...)
		for range urls {
			r.Ask(rt.ChatPath, hot)
		}
		for _, url := range urls {
			r.Ask("/remove_worker?url="+url, "")
		}
		r.AwaitListed()
		behind.ForgetCalls()
		r.Log.Reset()
		if first+batch == warmUp {
			heap, goroutines = rt.LiveHeapBytes(), runtime.NumGoroutine()
		}
	}
	rt.AwaitGoroutines(t, goroutines)
	// A worker's metadata alone is 4 KB. The dashboard keeps its sums for a minute.
	const dashboardBytes, otherBytes = 1200, 500
	if growth := rt.LiveHeapBytes() - heap; growth > measured*(dashboardBytes+otherBytes) {
		t.Errorf("the heap grew by %d bytes over the last %d workers", growth, measured)
	}
	rt.Lacks(t, "the metrics", r.Get("/metrics").Body, front.URL)
}

func TestWorkersFollowTheDiscoveryFile(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "workers.json")
		write := func(text string) {
			rt.Equal(t, "writing the file", os.WriteFile(path+".new", []byte(text), 0o600), nil)
			rt.Equal(t, "renaming it", os.Rename(path+".new", path), nil)
		}
		list := func(entries ...map[string]string) {
			write(`{"workers":` + string(rt.Must(json.Marshal(entries))) + `}`)
		}
		workers := append(rt.NewWorkers(t, 2, workertest.Options{}), rt.NewWorkers(t, 1, workertest.Options{Key: "own-key"})...)
		fixed, leaving, joining := workers[0], workers[1], workers[2]
		list(map[string]string{"url": leaving.URL}, map[string]string{"url": fixed.URL})
		r := rt.Launch(t, router.Options{Policy: "round_robin", WorkerURLs: []string{fixed.URL}, Discovery: router.DiscoveryOptions{File: path}}, workers...)
		r.AwaitListed(fixed.URL, leaving.URL)

		gate := make(workertest.Gate)
		r.Script(rt.HeldAtFirstToken(gate))
		streams := []*rt.Stream{r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream(), r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()}
		write(`{"workers": [`)
		rt.Eventually(t, "the bad file is logged", func() bool { return strings.Contains(r.Log.String(), "unusable") })
		r.AwaitListed(fixed.URL, leaving.URL)

		list(map[string]string{"url": joining.URL, "api_key": "own-key"})
		r.AwaitStatus(leaving, "draining")
		gate.Open()
		for _, stream := range streams {
			rt.Contains(t, "a stream", stream.Finish().Is(t, http.StatusOK).Body, "[DONE]")
		}
		r.AwaitListed(fixed.URL, joining.URL)
		r.ForgetCalls()
		r.Ask(rt.ChatPath, rt.Hello.Body())
		r.Ask(rt.ChatPath, rt.Hello.Body())
		rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 0 1]")
	})
}

func TestARouterThatIsItsOwnWorkerSaysSoAndDoesNotLoop(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{})
	r.Operate(http.MethodPost, "/workers", `{"url":"`+r.URL+`"}`).Is(t, http.StatusAccepted)
	rt.Eventually(t, "the loop is named", func() bool { return strings.Contains(r.Fleet().Workers[0].Reason, "the router itself") })
	rt.Equal(t, "its status", r.Fleet().Workers[0].Status, "pending")
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusLoopDetected, "routing_loop")
}

func TestAShutdownDoesNotWaitForAWorkerToBeAdded(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{ShutdownDelay: -1})
	adding := r.Start("/add_worker?url="+rt.NewWorkers(t, 1, workertest.Options{Down: true})[0].URL, "")
	rt.Eventually(t, "it is listed", func() bool { return len(r.Fleet().Workers) == 1 })
	r.Stopped = true
	ctx, cancel := context.WithTimeout(t.Context(), rt.Patience)
	defer cancel()
	rt.Equal(t, "Shutdown's error", r.Router.Shutdown(ctx), nil)
	rt.Receive(t, adding).Is(t, http.StatusBadRequest)
}
