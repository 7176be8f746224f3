package router_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// newModels starts one worker for each name.
func newModels(t *testing.T, names ...string) (workers []*workertest.Worker) {
	for _, name := range names {
		workers = append(workers, newWorkers(t, 1, workertest.Options{Model: name, Adapters: []string{}})...)
	}
	return workers
}

func forModel(name string) string { return fmt.Sprintf(`{"model":%q,"prompt":"a"}`, name) }

// spread sends a completion six times, and returns the calls on each worker.
func (r *rig) spread(body string, headers ...string) string {
	r.t.Helper()
	r.forgetCalls()
	for range 6 {
		r.ask("/v1/completions", body, headers...)
	}
	return fmt.Sprint(r.shares())
}

func (r *rig) modelNames() (names []string) {
	listing := r.get("/v1/models").body
	for i := 0; jsonAt(listing, "data", i) != "absent"; i++ {
		names = append(names, strings.Trim(jsonAt(listing, "data", i, "id"), `"`))
	}
	return names
}

func TestEachModelGetsItsOwnRequests(t *testing.T) {
	meanwhile(t)
	r := serve(t, rotating, newModels(t, "a", "b:8b", "a")...)
	equal(t, "the models", fmt.Sprint(r.modelNames()), "[a b:8b]")
	equal(t, "calls for the first", r.spread(forModel("a")), "[3 0 3]")
	equal(t, "calls for the second", r.spread(forModel("b:8b")), "[0 6 0]")
	for _, route := range append([]route{{"/tokenize", `"prompt":%q`, false}}, allRoutes...) {
		equal(t, route.path, r.servedBy(r.ask(route.path, with(route.body("a", true), `"model":"b:8b"`))), r.workers[1])
	}
	equal(t, "its info", jsonAt(r.get("/model_info?model=b:8b").body, "served_model_name"), `"b:8b"`)

	r.forgetCalls()
	contains(t, "an unknown model", r.post("/v1/completions", forModel("c")).isError(t, http.StatusNotFound, "model_not_found"), `"c"`)
	contains(t, "no model", r.post("/generate", `{"text":"a"}`).isError(t, http.StatusBadRequest, "bad_request"), `"model"`)
	// Another model's workers are no last resort.
	r.workers[1].Kill()
	r.post("/v1/completions", forModel("b:8b")).isError(t, http.StatusBadGateway, "worker_unreachable")
	equal(t, "calls on the workers", len(r.calls()), 0)
	equal(t, "warnings", strings.Count(r.log.String(), "different models"), 1)
}

func TestEachModelHasItsOwnTokenizerAndIndex(t *testing.T) {
	meanwhile(t)
	pairing := workertest.WriteTokenizer(t)
	path := filepath.Join(pairing, "tokenizer.json")
	text := strings.NewReplacer(`"merges":[]`, `"merges":["a a"]`, `"vocab":{`, `"vocab":{"aa":256,`).Replace(string(must(os.ReadFile(path))))
	equal(t, "writing a tokenizer", os.WriteFile(path, []byte(text), 0o600), nil)
	r := serve(t, debugged, append(newModels(t, "bytes"), newWorkers(t, 1, workertest.Options{Model: "pairs", Tokenizer: pairing})...)...)
	equal(t, "the second's tokenizer", r.fleet().Tokenizers["pairs"], tokenizerView{Status: "ready", Name: pairing})

	for model, tokens := range map[string]int{"bytes": 1024, "pairs": 512} {
		body := fmt.Sprintf(`{"model":%q,"prompt":%q}`, model, strings.Repeat("a", 1024))
		first, second := r.ask("/v1/completions", body), r.ask("/v1/completions", body)
		equal(t, model+": tokens, then those matched twice", fmt.Sprint(first.promptTokens(), first.matchedTokens(), second.matchedTokens()), fmt.Sprint(tokens, 0, tokens-1))
	}
}

func TestOneModelAnswersToAnyNameUnlessModelsAreStrict(t *testing.T) {
	aliases := map[string]string{"gpt-4": workertest.Model, "dangling": "absent"}
	lenient := newRig(t, 1, router.Options{ModelAliases: aliases})
	lenient.ask("/v1/completions", forModel("anything"))
	lacks(t, "the log", lenient.log.String(), "different models")

	strict := newRig(t, 1, router.Options{ModelAliases: aliases, StrictModels: true})
	equal(t, "the names", fmt.Sprint(strict.modelNames()), "[gpt-4 test-adapter test/model]")
	for _, name := range []string{workertest.Model, "gpt-4", "gpt-4:" + workertest.Adapter} {
		strict.ask("/v1/completions", forModel(name))
		equal(t, "the body on the worker", strict.onlyCall().Body, forModel(name))
	}
	strict.ask("/generate", `{"text":"a"}`)
	for _, name := range []string{"anything", "dangling", "TEST/MODEL"} {
		strict.post("/v1/completions", forModel(name)).isError(t, http.StatusNotFound, "model_not_found")
	}
	strict.removeWorker(strict.workers[0])
	strict.post("/v1/completions", forModel(workertest.Model)).isError(t, http.StatusServiceUnavailable, "no_available_workers")
}

func TestAnAliasOrAGivenNameChoosesAmongModels(t *testing.T) {
	meanwhile(t)
	workers := newModels(t, "a", "b", "a")
	r := serve(t, router.Options{ModelAliases: map[string]string{"small": "b"}}, workers[:2]...)
	r.workers = workers
	r.addWorker(workers[2], `"model_id":"canary"`)
	r.awaitStatus(workers[2], "healthy")
	for name, want := range map[string]string{"a": "[6 0 0]", "small": "[0 6 0]", "canary": "[0 0 6]"} {
		equal(t, "calls for "+name, r.spread(forModel(name)), want)
	}
}

func TestAnAdaptersRequestsGoToTheWorkersThatHaveIt(t *testing.T) {
	t.Parallel()
	workers := newModels(t, "a", "a", "a", "b")
	load := func(options *workertest.Options) { options.Adapters = []string{"sql"} }
	workers[1].Change(load)
	// The first listing fails, and the router soon asks again.
	workers[1].Override(workertest.Status(http.StatusServiceUnavailable), "/v1/models")
	r := serve(t, rotating, workers...)
	workers[1].Override(nil, "/v1/models")
	within(t, 20*time.Second, "the adapter is listed", func() bool { return slices.Contains(r.modelNames(), "sql") })
	for _, body := range []string{forModel("a:sql"), with(forModel("a"), `"lora_path":"sql"`), `{"prompt":"a","lora_path":["sql"]}`} {
		equal(t, body, r.spread(body), "[0 6 0 0]")
	}
	equal(t, "calls for an adapter that none lists", r.spread(forModel("a:other")), "[2 2 2 0]")

	// A listing that fails says nothing of the adapters.
	workers[1].Override(workertest.Status(http.StatusServiceUnavailable), "/v1/models")
	workers[2].Change(load)
	for range 2 {
		first, second := workers[1].Asked("/v1/models"), workers[2].Asked("/v1/models")
		r.reread()
		eventually(t, "both have been read", func() bool { return workers[1].Asked("/v1/models") > first && workers[2].Asked("/v1/models") > second })
	}
	equal(t, "calls once another has loaded it", r.spread(forModel("a:sql")), "[0 3 3 0]")
}

func TestAWorkerChangesPoolOnlyByRestarting(t *testing.T) {
	meanwhile(t)
	r := serve(t, rotating, newModels(t, "a", "a")...)
	become := func(worker *workertest.Worker, model string, restart bool, names string) {
		t.Helper()
		worker.Change(func(options *workertest.Options) { options.Model = model })
		if restart {
			worker.Restart()
		}
		r.reread()
		eventually(t, "the models are "+names, func() bool { return fmt.Sprint(r.modelNames()) == names })
		r.awaitListed(r.workers[0].URL, r.workers[1].URL)
	}

	// New weights bring a new name, to one worker at a time.
	become(r.workers[0], "step-1", false, "[a step-1]")
	for _, body := range []string{forModel("a"), forModel("step-1"), `{"prompt":"a"}`} {
		equal(t, "calls during an update: "+body, r.spread(body), "[3 3]")
	}

	become(r.workers[0], "b", true, "[a b]")
	equal(t, "calls for the old model", r.spread(forModel("a")), "[0 6]")
	equal(t, "calls for the new", r.spread(forModel("b")), "[6 0]")

	become(r.workers[0], "a", true, "[a]")
	equal(t, "calls once it has changed back", r.spread(forModel("any")), "[3 3]")
	equal(t, "tokenizers", len(r.fleet().Tokenizers), 1)
}

func TestAModelThatHasNotJoinedLeavesTheOtherItsRequests(t *testing.T) {
	meanwhile(t)
	r := serve(t, rotating, newModels(t, "a", "a")...)
	r.addWorker(newWorkers(t, 1, workertest.Options{Down: true})[0], `"model_id":"b"`)
	for _, body := range []string{forModel("a"), forModel("default"), `{"prompt":"a"}`} {
		equal(t, body, r.spread(body), "[3 3]")
	}
	r.post("/v1/completions", forModel("b")).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	r.ask("/flush_cache", "")
}

func TestAModelThatHasLostItsWorkersIsWorthAskingForAgain(t *testing.T) {
	meanwhile(t)
	r := serve(t, router.Options{StrictModels: true, ModelAliases: map[string]string{"small": "b", "dangling": "absent"}}, newModels(t, "a", "b")...)
	contains(t, "the log", r.log.String(), "alias=dangling")
	r.removeWorker(r.workers[1])
	for _, name := range []string{"b", "small", "b:sql"} {
		r.post("/v1/completions", forModel(name)).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	}
	r.post("/v1/completions", forModel("c")).isError(t, http.StatusNotFound, "model_not_found")
}

func TestAWorkerOfNoKnownModelServesOnlyWhileNamesAreNotChecked(t *testing.T) {
	meanwhile(t)
	workers := newModels(t, "a", "a", "b")
	workers[0].Override(http.NotFound, workertest.InfoRoutes...)
	r := serve(t, rotating, workers[:2]...)
	r.workers = workers
	equal(t, "calls with one model", r.spread(forModel("a")), "[3 3 0]")
	r.addWorker(workers[2])
	r.awaitStatus(workers[2], "healthy")
	equal(t, "calls with two", r.spread(forModel("a")), "[0 6 0]")
	r.removeWorker(workers[1])
	equal(t, "calls with only the other", r.spread(forModel("b")), "[3 0 3]")
}

func TestAnAdaptersBareNameGetsTheAdapter(t *testing.T) {
	plain, adapted := newWorkers(t, 1, workertest.Options{Adapters: []string{}})[0], newWorkers(t, 1, workertest.Options{})[0]
	r := serve(t, inOrder(router.Options{ModelAliases: map[string]string{"short": workertest.Adapter}}), plain, adapted)
	for _, name := range []string{workertest.Adapter, "short"} {
		equal(t, "its worker", r.servedBy(r.ask("/v1/completions", forModel(name))), adapted)
		equal(t, "the body on the worker", r.onlyCall().Body, with(forModel(name), `"lora_path":"test-adapter"`))
		r.post(responsesPath, `{"input":"a","model":"`+name+`"}`).isError(t, http.StatusBadRequest, "not_supported")
	}
}

func TestTheLastModelDoesNotAnswerForOneThatHasLostItsWorkers(t *testing.T) {
	workers := newModels(t, "stays", "goes")
	r := serve(t, router.Options{Retry: noBackoff}, workers...)
	r.removeWorker(workers[1])
	r.post("/v1/completions", forModel("goes")).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	equal(t, "calls on the workers", len(r.calls()), 0)
	r.ask("/v1/completions", forModel("made up"))

	r.reload(func(options *router.Options) { options.ModelAliases = map[string]string{"goes": "stays"} })
	r.ask("/v1/completions", forModel("goes"))
}
