package router_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const splitPath = "/warmpath/split"

func patchWorker(r *rt.Rig, worker *workertest.Worker, body string) {
	r.T.Helper()
	r.Operate(http.MethodPatch, "/workers/"+url.PathEscape(worker.URL), body).Is(r.T, http.StatusAccepted)
}

// withVersions labels the first workers.
func withVersions(r *rt.Rig, versions ...string) *rt.Rig {
	for i, version := range versions {
		patchWorker(r, r.Workers[i], fmt.Sprintf(`{"labels":{"version":%q}}`, version))
	}
	return r
}

func splitVersions(r *rt.Rig, old, canary int) (reply string) {
	r.T.Helper()
	return r.Operate(http.MethodPut, splitPath, fmt.Sprintf(`{"label":"version","weights":{"old":%d,"new":%d}}`, old, canary)).Is(r.T, http.StatusOK).Body
}

// onWorker returns a letter for each of 100 requests: y if this worker has served it.
func onWorker(r *rt.Rig, worker *workertest.Worker, ask func(session string) rt.Reply) (served string) {
	for i := range 100 {
		served += map[bool]string{true: "y", false: "n"}[r.ServedBy(ask(fmt.Sprint("session ", i))) == worker]
	}
	return served
}

func requireAbout(t *testing.T, served string, want int) {
	t.Helper()
	if got := strings.Count(served, "y"); got < want-10 || got > want+10 {
		t.Errorf("the group has %d of 100 sessions, want about %d", got, want)
	}
}

func TestASessionStaysInItsGroup(t *testing.T) {
	r := withVersions(rt.New(t, 4, rt.Rotating), "new", "old", "old")
	rt.Contains(t, "the reply", splitVersions(r, 80, 20), "no --state-dir")
	chat := func(session string) rt.Chat {
		return append(rt.Chat{{Role: "system", Content: rt.Prose(200, "shared")}}, rt.NewChat(session)...)
	}
	opening := func(session string) rt.Reply { return r.Ask(rt.ChatPath, chat(session).Body()) }
	first := onWorker(r, r.Workers[0], opening)
	requireAbout(t, first, 20)
	rt.Equal(t, "later turns", onWorker(r, r.Workers[0], func(session string) rt.Reply {
		return r.Ask(rt.ChatPath, chat(session).Then("And then?").Streamed())
	}), first)

	for _, header := range []string{"X-Session-Id", rt.RoutingKeyHeader} {
		saying := func(text string) string {
			return onWorker(r, r.Workers[0], func(session string) rt.Reply { return r.Ask(rt.ChatPath, rt.NewChat(text).Body(), header, session) })
		}
		requireAbout(t, saying("one thing"), 20)
		rt.Equal(t, header, saying("another"), saying("one thing"))
	}
	rt.Equal(t, "calls on the worker in no group", r.Shares()[3], 0)

	splitVersions(r, 50, 50)
	wider := onWorker(r, r.Workers[0], opening)
	requireAbout(t, wider, 50)
	for i := range first {
		rt.Equal(t, "a session has left the group that grew", first[i] == 'y' && wider[i] == 'n', false)
	}
}

func TestASplitComesAndGoesAtNoCostToIndexesOrRequests(t *testing.T) {
	r := withVersions(rt.New(t, 1, rt.Debugged), "old")
	body := rt.NewChat(rt.Prose(640)).Body()
	r.Ask(rt.ChatPath, body)
	matched := r.Ask(rt.ChatPath, body).MatchedTokens()
	gate := r.Crowd(1)
	splitVersions(r, 9, 1)
	rt.Equal(t, "the match under the split", r.Ask(rt.ChatPath, body).MatchedTokens(), matched)
	rt.Equal(t, "the worker's group", rt.JSONAt(r.Get("/workers").Body, "workers", 0, "group"), `"old"`)
	rt.Equal(t, "the source", rt.JSONAt(r.Operate(http.MethodDelete, splitPath, "").Body, "source"), `"none"`)
	rt.Equal(t, "the match after it", r.Ask(rt.ChatPath, body).MatchedTokens(), matched)
	rt.Equal(t, "there is a match, and the load", fmt.Sprint(matched >= 640, r.Load()), "true 1")
	gate.Open()
}

func TestAGroupWithNoHealthyWorkerGivesItsShareAway(t *testing.T) {
	options := rt.Rotating
	options.Retry.MaxAttempts = 2
	r := withVersions(rt.Serve(t, options, newModels(t, "a", "a", "a", "a", "b")...), "new", "new", "old")
	splitVersions(r, 0, 1)
	rt.Equal(t, "calls", spread(r, forModel("a")), "[3 3 0 0 0]")
	rt.Equal(t, "calls for a model without the label", spread(r, forModel("b")), "[0 0 0 0 6]")

	// A group that is healthy answers for its own errors.
	r.ForgetCalls()
	r.Script(func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, "broken") })
	r.Post("/v1/completions", forModel("a")).Is(t, http.StatusInternalServerError)
	rt.Equal(t, "attempts", fmt.Sprint(r.Shares()), "[1 1 0 0 0]")
	r.Script(nil)

	r.Workers[0].Kill()
	r.Workers[1].Kill()
	rt.Equal(t, "calls once it is dead", spread(r, forModel("a")), "[0 0 6 0 0]")
	rt.Contains(t, "the report", r.Get(splitPath).Body, "its share goes to the others")
	r.Workers[2].Kill()
	rt.Equal(t, "calls once all groups are", spread(r, forModel("a")), "[0 0 0 6 0]")
}

func TestAHeldRequestLeavesAGroupThatHasLostItsShare(t *testing.T) {
	for name, event := range map[string]func(*rt.Rig){
		"a rollback":  func(r *rt.Rig) { splitVersions(r, 1, 0) },
		"no split":    func(r *rt.Rig) { r.Operate(http.MethodDelete, splitPath, "") },
		"a cordon":    func(r *rt.Rig) { patchWorker(r, r.Workers[0], `{"cordoned":true}`) },
		"a new label": func(r *rt.Rig) { withVersions(r, "other") },
		"a removal":   func(r *rt.Rig) { r.RemoveWorker(r.Workers[0]) },
		"ill health":  func(r *rt.Rig) { r.Workers[0].Override(workertest.Status(http.StatusServiceUnavailable), "/health") },
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := withVersions(rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 2, rt.SmallPool)...), "new", "old")
				r.Client.Timeout = 0
				splitVersions(r, 0, 1)
				r.Crowd(1)
				pending := r.Start(rt.ChatPath, rt.Large("held").Body())
				r.AwaitHeld(1)
				event(r)
				got := (<-pending).Is(t, http.StatusOK)
				rt.Equal(t, "its worker", r.ServedBy(got), r.Workers[1])
				rt.Equal(t, "it was held to the limit", heldFor(got).Seconds() > 250, false)
				rt.Equal(t, "calls", fmt.Sprint(r.Shares()), "[1 1]")
			})
		})
	}
}

func TestEachGroupHasItsOwnTokenizer(t *testing.T) {
	pairing := workertest.WriteTokenizer(t)
	path := filepath.Join(pairing, "tokenizer.json")
	text := strings.NewReplacer(`"merges":[]`, `"merges":["a a"]`, `"vocab":{`, `"vocab":{"aa":256,`).Replace(string(rt.Must(os.ReadFile(path))))
	rt.Equal(t, "writing a tokenizer", os.WriteFile(path, []byte(text), 0o600), nil)
	r := rt.Serve(t, rt.Rotating, append(rt.NewWorkers(t, 2, workertest.Options{}), rt.NewWorkers(t, 1, workertest.Options{Tokenizer: pairing})...)...)
	splitVersions(withVersions(r, "old", "old", "new"), 0, 1)
	rt.Eventually(t, "the group has its tokenizer", func() bool {
		return rt.JSONAt(r.Get("/workers").Body, "tokenizers", workertest.Model, "groups", "new", "name") == fmt.Sprintf("%q", pairing)
	})
	tokens := func() int {
		return r.Ask("/v1/completions", fmt.Sprintf(`{"prompt":%q}`, strings.Repeat("a", 1024))).PromptTokens()
	}
	rt.Equal(t, "tokens in the new group", tokens(), 512)
	r.Workers[2].Kill()
	rt.Equal(t, "tokens after a retry in the old", tokens(), 1024)
	r.Operate(http.MethodDelete, splitPath, "")
	rt.Equal(t, "tokens without the split", tokens(), 1024)
}

func TestARequestGoesToTheGroupThatHasItsAdapter(t *testing.T) {
	workers := newModels(t, "a", "a")
	workers[0].Change(func(options *workertest.Options) { options.Adapters = []string{"sql"} })
	r := withVersions(rt.Serve(t, rt.Rotating, workers...), "old", "new")
	splitVersions(r, 0, 1)
	rt.Equal(t, "calls for it", spread(r, forModel("a:sql")), "[6 0]")
	rt.Equal(t, "calls for one that none lists", spread(r, forModel("a:other")), "[0 6]")
}

func TestAnAliasIsSplitBetweenModels(t *testing.T) {
	options := rt.Rotating
	options.Split = router.Split{Alias: "chat", Weights: map[string]float64{"a": 70, "b": 30}}
	r := rt.Serve(t, options, newModels(t, "a", "b")...)
	asking := func(name string) string {
		return onWorker(r, r.Workers[1], func(session string) rt.Reply {
			return r.Ask("/v1/completions", forModel(name), "X-Session-Id", session)
		})
	}
	rt.Equal(t, "the names", fmt.Sprint(modelNames(r)), "[a b chat]")
	requireAbout(t, asking("chat"), 30)
	rt.Equal(t, "calls for one of the models", spread(r, forModel("b")), "[0 6]")

	r.Reload(func(options *router.Options) { options.Split.Alias = "a" })
	requireAbout(t, asking("a"), 30)
	r.Workers[1].Kill()
	rt.Lacks(t, "the workers once one model is dead", asking("a"), "y")
}

func TestAModelAliasTakesOverFromAFinishedSplit(t *testing.T) {
	r := rt.Serve(t, rt.Rotating, newModels(t, "a", "b")...)
	r.Operate(http.MethodPut, splitPath, `{"alias":"a","weights":{"a":0,"b":1}}`).Is(t, http.StatusOK)
	r.RemoveWorker(r.Workers[0])
	rt.Equal(t, "calls under the split", spread(r, forModel("a")), "[0 6]")
	r.Operate(http.MethodDelete, splitPath, "")
	r.Post("/v1/completions", forModel("a")).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	r.Reload(func(options *router.Options) {
		options.WorkerURLs, options.ModelAliases = []string{r.Workers[1].URL}, map[string]string{"a": "b"}
	})
	rt.Equal(t, "calls under the alias", spread(r, forModel("a")), "[0 6]")
}

func TestARollbackOverridesStickySessions(t *testing.T) {
	r := withVersions(rt.New(t, 2, router.Options{StickySessions: true}), "new", "old")
	splitVersions(r, 0, 1)
	rt.Equal(t, "calls", spread(r, forModel(""), rt.RoutingKeyHeader, "key"), "[6 0]")
	splitVersions(r, 1, 0)
	rt.Equal(t, "calls after it", spread(r, forModel(""), rt.RoutingKeyHeader, "key"), "[0 6]")
}

func TestAConfiguredSplitThatMatchesNoWorkerSaysSo(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{Split: router.Split{Label: "release", Weights: map[string]float64{"old": 1}}})
		r.Ask(rt.ChatPath, rt.Hello.Body())
		time.Sleep(2 * time.Minute)
		rt.Equal(t, "warnings", strings.Count(r.Log.String(), "no worker has the label"), 1)
	})
}

func TestCacheEventsGoOnThroughASplit(t *testing.T) {
	t.Parallel()
	w, template := newEventWorker(t, "", withoutReplay), rt.Prose(100, "template")
	w.publisher.Send(w.batch(w.stores(template + "An earlier question")))
	r := serveEvents(t, w)
	splitVersions(withVersions(r, "old"), 1, 0)
	ours, theirs := template+rt.Prose(220, "ours"), template+rt.Prose(156, "theirs")
	publish(r, w, w.stores(theirs))
	// This needs the ids of the router's own prompts, which now come from the group's reader.
	generateOn(r, w, ours)
	rt.Equal(t, "blocks of another client's prompt", predictedBlocks(r, theirs), 4)
}

func TestABadSplitChangesNothing(t *testing.T) {
	r := withVersions(rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey, Admin: []string{rt.AdminKey}}}), "old")
	before := splitVersions(r, 9, 1)
	for body, cause := range map[string]string{
		`{"label":"version","weights":{"old":-1}}`: "weight -1",
		`{"label":"release","weights":{"old":1}}`:  `no worker has the label "release"`,
		`{"alias":"chat","weights":{"absent":1}}`:  "no worker serves",
	} {
		rt.Contains(t, body, r.Operate(http.MethodPut, splitPath, body).IsError(t, http.StatusBadRequest, "bad_request"), cause)
	}
	rt.Equal(t, "a client may remove it", r.Fetch(t.Context(), http.MethodDelete, r.URL+splitPath, "", rt.Bearer(rt.APIKey)...).Status == http.StatusOK, false)
	options := r.Options
	options.Split.Label = "version"
	rt.Contains(t, "a reload", fmt.Sprint(r.Router.Reload(options)), "no weights")
	rt.Equal(t, "the split", r.Operate(http.MethodGet, splitPath, "").Body, before)
}

func TestStoredResponsesKeepTheirWorkerThroughASplitAndACordon(t *testing.T) {
	r := withVersions(rt.New(t, 2, rt.Rotating), "new", "old")
	splitVersions(r, 0, 1)
	id := rt.JSONAt(r.Ask(rt.ResponsesPath, `{"input":"a"}`).Body, "id")
	next := `{"input":"b","previous_response_id":` + id + `}`
	splitVersions(r, 1, 0)
	rt.Equal(t, "its worker after a rollback", r.ServedBy(r.Ask(rt.ResponsesPath, next)), r.Workers[0])
	patchWorker(r, r.Workers[0], `{"cordoned":true}`)
	rt.Equal(t, "its worker under a cordon", r.ServedBy(r.Ask(rt.ResponsesPath, next)), r.Workers[0])

	stranger := withVersions(rt.Serve(t, rt.Rotating, r.Workers...), "new", "old")
	splitVersions(stranger, 1, 0)
	patchWorker(stranger, r.Workers[0], `{"cordoned":true}`)
	rt.Equal(t, "its worker for a router that must search", stranger.ServedBy(stranger.Ask(rt.ResponsesPath, next)), r.Workers[0])
}

func TestACordonedWorkerKeepsItsIndex(t *testing.T) {
	r := rt.New(t, 2, rt.InOrder(rt.Debugged))
	body := rt.NewChat(rt.Prose(640)).Body()
	r.Ask(rt.ChatPath, body)
	patchWorker(r, r.Workers[0], `{"cordoned":true}`)
	r.Reload(func(options *router.Options) { options.WorkerURLs = []string{r.Workers[1].URL, r.Workers[0].URL} })
	rt.Equal(t, "its status", r.View(r.Workers[0]).Status, "cordoned")
	rt.Equal(t, "calls", spread(r, forModel("")), "[0 6]")

	patchWorker(r, r.Workers[1], `{"cordoned":true}`)
	r.Post(rt.ChatPath, body).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Equal(t, "ready with all cordoned", r.Ready(), false)

	patchWorker(r, r.Workers[0], `{"cordoned":false}`)
	rt.Equal(t, "it is matched again", r.Ask(rt.ChatPath, body).MatchedTokens() >= 640, true)
}

func TestASecondModelLeavesTheFirstItsClients(t *testing.T) {
	workers := newModels(t, "a", "b", "c")
	for name, test := range map[string]struct {
		listed          int
		strict, serving bool
		status          int
	}{
		"added to a list":           {1, false, false, http.StatusOK},
		"added under --enable-igw":  {1, true, false, http.StatusNotFound},
		"added before any request":  {0, false, false, http.StatusNotFound},
		"added after some request":  {0, false, true, http.StatusOK},
		"listed from the beginning": {2, false, true, http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			r := rt.Launch(t, router.Options{StrictModels: test.strict}, workers[:test.listed]...)
			r.Workers = workers
			for i, worker := range workers {
				r.AddWorker(worker)
				r.AwaitStatus(worker, "healthy")
				if i == 0 && test.serving {
					r.Ask("/v1/completions", forModel("a"))
				}
			}
			r.Post("/v1/completions", forModel("default")).Is(t, test.status)
			rt.Equal(t, "calls for the newcomer", spread(r, forModel("b")), "[0 6 0]")
			if test.status == http.StatusOK {
				rt.Equal(t, "calls for other names, and for none", spread(r, forModel("default"))+spread(r, `{"prompt":"a"}`), "[6 0 0][6 0 0]")
				rt.Equal(t, "the default", rt.JSONAt(r.Get("/workers").Body, "default_model"), `"a"`)
				rt.Contains(t, "the log", r.Log.String(), "--model-alias")
				r.RemoveWorker(workers[1])
				r.Post("/v1/completions", forModel("b")).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
			}
		})
	}
}

func TestNoRequestFailsWhileGroupsChange(t *testing.T) {
	r := withVersions(rt.New(t, 3, router.Options{Retry: rt.NoRetries}), "old", "new", "old")
	var clients sync.WaitGroup
	var stop atomic.Bool
	defer clients.Wait()
	defer stop.Store(true)
	for client := range 4 {
		clients.Go(func() {
			for i := 0; !stop.Load() && i < 5000; i++ {
				if got := r.Post(rt.ChatPath, rt.NewChat(fmt.Sprint(client, i)).Body()); got.Status != http.StatusOK {
					t.Errorf("a request got %d %s", got.Status, got.Body)
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		// The first worker is left alone, so that one can always serve.
		switch worker := r.Workers[1+random.IntN(2)]; random.IntN(6) {
		case 0:
			r.Operate(http.MethodDelete, splitPath, "")
		case 1:
			patchWorker(r, worker, fmt.Sprintf(`{"cordoned":%t}`, random.IntN(2) == 0))
		case 2, 3:
			patchWorker(r, worker, fmt.Sprintf(`{"labels":{"version":%q}}`, []string{"old", "new", "other"}[random.IntN(3)]))
		default:
			splitVersions(r, random.IntN(3), 1)
		}
	}
}
