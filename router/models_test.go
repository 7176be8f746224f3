package router_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// newModels starts one worker for each name.
func newModels(t *testing.T, names ...string) (workers []*workertest.Worker) {
	for _, name := range names {
		workers = append(workers, rt.NewWorkers(t, 1, workertest.Options{Model: name, Adapters: []string{}})...)
	}
	return workers
}

func forModel(name string) string { return fmt.Sprintf(`{"model":%q,"prompt":"a"}`, name) }

// spread sends a completion six times, and returns the calls on each worker.
func spread(r *rt.Rig, body string, headers ...string) string {
	r.T.Helper()
	r.ForgetCalls()
	for range 6 {
		r.Ask("/v1/completions", body, headers...)
	}
	return fmt.Sprint(r.Shares())
}

func modelNames(r *rt.Rig) (names []string) {
	listing := r.Get("/v1/models").Body
	for i := 0; rt.JSONAt(listing, "data", i) != "absent"; i++ {
		names = append(names, strings.Trim(rt.JSONAt(listing, "data", i, "id"), `"`))
	}
	return names
}

func TestEachModelGetsItsOwnRequests(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, rt.Rotating, newModels(t, "a", "b:8b", "a")...)
	rt.Equal(t, "the models", fmt.Sprint(modelNames(r)), "[a b:8b]")
	rt.Equal(t, "calls for the first", spread(r, forModel("a")), "[3 0 3]")
	rt.Equal(t, "calls for the second", spread(r, forModel("b:8b")), "[0 6 0]")
	for _, route := range append([]rt.Route{{Path: "/tokenize", Fields: `"prompt":%q`}}, rt.AllRoutes...) {
		rt.Equal(t, route.Path, r.ServedBy(r.Ask(route.Path, rt.With(route.Body("a", true), `"model":"b:8b"`))), r.Workers[1])
	}
	rt.Equal(t, "its info", rt.JSONAt(r.Get("/model_info?model=b:8b").Body, "served_model_name"), `"b:8b"`)

	r.ForgetCalls()
	rt.Contains(t, "an unknown model", r.Post("/v1/completions", forModel("c")).IsError(t, http.StatusNotFound, "model_not_found"), `"c"`)
	rt.Contains(t, "no model", r.Post("/generate", `{"text":"a"}`).IsError(t, http.StatusBadRequest, "bad_request"), `"model"`)
	// Another model's workers are no last resort.
	r.Workers[1].Kill()
	r.Post("/v1/completions", forModel("b:8b")).IsError(t, http.StatusBadGateway, "worker_unreachable")
	rt.Equal(t, "calls on the workers", len(r.Calls()), 0)
	rt.Equal(t, "warnings", strings.Count(r.Log.String(), "different models"), 1)
}

func TestEachModelHasItsOwnTokenizerAndIndex(t *testing.T) {
	rt.Meanwhile(t)
	pairing := workertest.WriteTokenizer(t)
	path := filepath.Join(pairing, "tokenizer.json")
	text := strings.NewReplacer(`"merges":[]`, `"merges":["a a"]`, `"vocab":{`, `"vocab":{"aa":256,`).Replace(string(rt.Must(os.ReadFile(path))))
	rt.Equal(t, "writing a tokenizer", os.WriteFile(path, []byte(text), 0o600), nil)
	r := rt.Serve(t, rt.Debugged, append(newModels(t, "bytes"), rt.NewWorkers(t, 1, workertest.Options{Model: "pairs", Tokenizer: pairing})...)...)
	rt.Equal(t, "the second's tokenizer", r.Fleet().Tokenizers["pairs"], rt.TokenizerView{Status: "ready", Name: pairing})

	for model, tokens := range map[string]int{"bytes": 1024, "pairs": 512} {
		body := fmt.Sprintf(`{"model":%q,"prompt":%q}`, model, strings.Repeat("a", 1024))
		first, second := r.Ask("/v1/completions", body), r.Ask("/v1/completions", body)
		rt.Equal(t, model+": tokens, then those matched twice", fmt.Sprint(first.PromptTokens(), first.MatchedTokens(), second.MatchedTokens()), fmt.Sprint(tokens, 0, tokens-1))
	}
}

func TestOneModelAnswersToAnyNameUnlessModelsAreStrict(t *testing.T) {
	aliases := map[string]string{"gpt-4": workertest.Model, "dangling": "absent"}
	lenient := rt.New(t, 1, router.Options{ModelAliases: aliases})
	lenient.Ask("/v1/completions", forModel("anything"))
	rt.Lacks(t, "the log", lenient.Log.String(), "different models")

	strict := rt.New(t, 1, router.Options{ModelAliases: aliases, StrictModels: true})
	rt.Equal(t, "the names", fmt.Sprint(modelNames(strict)), "[gpt-4 test-adapter test/model]")
	for _, name := range []string{workertest.Model, "gpt-4", "gpt-4:" + workertest.Adapter} {
		strict.Ask("/v1/completions", forModel(name))
		rt.Equal(t, "the body on the worker", strict.OnlyCall().Body, forModel(strings.Replace(name, "gpt-4", workertest.Model, 1)))
	}
	strict.Ask("/generate", `{"text":"a"}`)
	for _, name := range []string{"anything", "dangling", "TEST/MODEL"} {
		strict.Post("/v1/completions", forModel(name)).IsError(t, http.StatusNotFound, "model_not_found")
	}
	strict.RemoveWorker(strict.Workers[0])
	strict.Post("/v1/completions", forModel(workertest.Model)).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
}

func TestAnAliasOrAGivenNameChoosesAmongModels(t *testing.T) {
	rt.Meanwhile(t)
	workers := newModels(t, "a", "b", "a")
	r := rt.Serve(t, router.Options{ModelAliases: map[string]string{"small": "b"}}, workers[:2]...)
	r.Workers = workers
	r.AddWorker(workers[2], `"model_id":"canary"`)
	r.AwaitStatus(workers[2], "healthy")
	for name, want := range map[string]string{"a": "[6 0 0]", "small": "[0 6 0]", "canary": "[0 0 6]"} {
		rt.Equal(t, "calls for "+name, spread(r, forModel(name)), want)
	}
}

func TestAnAdaptersRequestsGoToTheWorkersThatHaveIt(t *testing.T) {
	workers := newModels(t, "a", "a", "a", "b")
	workers[1].Change(func(options *workertest.Options) { options.Adapters = []string{"sql"} })
	r := rt.Serve(t, rt.Rotating, workers...)
	rt.Eventually(t, "the adapter is listed", func() bool { return slices.Contains(modelNames(r), "sql") })
	for _, body := range []string{forModel("a:sql"), rt.With(forModel("a"), `"lora_path":"sql"`), `{"prompt":"a","lora_path":["sql"]}`} {
		rt.Equal(t, body, spread(r, body), "[0 6 0 0]")
	}
	rt.Equal(t, "calls for an adapter that none lists", spread(r, forModel("a:other")), "[2 2 2 0]")
}

func TestAModelThatHasNotJoinedLeavesTheOtherItsRequests(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, rt.Rotating, newModels(t, "a", "a")...)
	r.AddWorker(rt.NewWorkers(t, 1, workertest.Options{Down: true})[0], `"model_id":"b"`)
	for _, body := range []string{forModel("a"), forModel("default"), `{"prompt":"a"}`} {
		rt.Equal(t, body, spread(r, body), "[3 3]")
	}
	r.Post("/v1/completions", forModel("b")).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	r.Ask("/flush_cache", "")
}

func TestAModelThatHasLostItsWorkersIsWorthAskingForAgain(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{StrictModels: true, ModelAliases: map[string]string{"small": "b", "dangling": "absent"}}, newModels(t, "a", "b")...)
	rt.Contains(t, "the log", r.Log.String(), "alias=dangling")
	r.RemoveWorker(r.Workers[1])
	for _, name := range []string{"b", "small", "b:sql"} {
		r.Post("/v1/completions", forModel(name)).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	}
	r.Post("/v1/completions", forModel("c")).IsError(t, http.StatusNotFound, "model_not_found")
}

func TestAWorkerOfNoKnownModelServesOnlyWhileNamesAreNotChecked(t *testing.T) {
	rt.Meanwhile(t)
	workers := newModels(t, "a", "a", "b")
	workers[0].Override(http.NotFound, workertest.InfoRoutes...)
	r := rt.Serve(t, rt.Rotating, workers[:2]...)
	r.Workers = workers
	rt.Equal(t, "calls with one model", spread(r, forModel("a")), "[3 3 0]")
	r.AddWorker(workers[2])
	r.AwaitStatus(workers[2], "healthy")
	rt.Equal(t, "calls with two", spread(r, forModel("a")), "[0 6 0]")
	r.RemoveWorker(workers[1])
	rt.Equal(t, "calls with only the other", spread(r, forModel("b")), "[3 0 3]")
}

func TestAnAdaptersBareNameGetsTheAdapter(t *testing.T) {
	plain, adapted := rt.NewWorkers(t, 1, workertest.Options{Adapters: []string{}})[0], rt.NewWorkers(t, 1, workertest.Options{})[0]
	r := rt.Serve(t, rt.InOrder(router.Options{ModelAliases: map[string]string{"short": workertest.Adapter}}), plain, adapted)
	for _, name := range []string{workertest.Adapter, "short"} {
		rt.Equal(t, "its worker", r.ServedBy(r.Ask("/v1/completions", forModel(name))), adapted)
		rt.Equal(t, "the body on the worker", r.OnlyCall().Body, rt.With(forModel(workertest.Adapter), `"lora_path":"test-adapter"`))
		r.Post(rt.ResponsesPath, `{"input":"a","model":"`+name+`"}`).IsError(t, http.StatusBadRequest, "not_supported")
	}
}

func TestAWorkerIsSentItsOwnNameForOneOfTheRouters(t *testing.T) {
	rt.Meanwhile(t)
	const served = "s3://bucket/m"
	workers := newModels(t, served, "b", "c")
	r := rt.Serve(t, router.Options{
		ModelAliases: map[string]string{"gpt": served, "m:8b": served}, Split: router.Split{Alias: "chat", Weights: map[string]float64{"b": 1}}, DebugHeaders: true,
	}, workers[:2]...)
	r.Workers = workers
	r.AddWorker(workers[2], `"model_id":"given"`)
	r.AwaitStatus(workers[2], "healthy")
	for name, want := range map[string]string{
		served: served, served + ":sql": served + ":sql", "gpt": served, "m:8b": served, "gpt:sql": served + ":sql", "chat": "b", "given": "c",
	} {
		for _, path := range []string{rt.ResponsesPath, "/v1/completions", "/tokenize"} {
			r.Ask(path, forModel(name))
			rt.Equal(t, "the body for "+name, r.OnlyCall().Body, forModel(want))
		}
	}
	workers[0].Override(echoBody, audioPath)
	rt.Equal(t, "a form", r.Ask(audioPath, audioForm("gpt")).Body, audioForm(served))

	asking := func(name string) string { return `{"prompt":"` + rt.Prose(500) + `","model":"` + name + `"}` }
	r.Ask("/v1/completions", asking("gpt"))
	rt.Equal(t, "the served name shares its alias's cache", r.Ask("/v1/completions", asking(served)).MatchedTokens() > 400, true)
	rt.Equal(t, "the match under an adapter", r.Ask("/v1/completions", asking(served+":sql")).MatchedTokens(), 0)
}

func TestTheLastModelDoesNotAnswerForOneThatHasLostItsWorkers(t *testing.T) {
	workers := newModels(t, "stays", "goes")
	r := rt.Serve(t, router.Options{Retry: rt.NoBackoff}, workers...)
	r.RemoveWorker(workers[1])
	r.Post("/v1/completions", forModel("goes")).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Equal(t, "calls on the workers", len(r.Calls()), 0)
	r.Ask("/v1/completions", forModel("made up"))

	r.Reload(func(options *router.Options) { options.ModelAliases = map[string]string{"goes": "stays"} })
	r.Ask("/v1/completions", forModel("goes"))
}

func TestVLLMIsSparedWhatItWouldNotFind(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 2, workertest.Options{})
	workers[1].PoseAsVLLM()
	r := rt.Serve(t, rt.Rotating, workers...)
	rt.Equal(t, "calls with a served name", spread(r, forModel(workertest.Model)), "[3 3]")
	rt.Equal(t, "calls with another", spread(r, forModel("other")), "[6 0]")
	for range 2 {
		rt.Equal(t, "the worker of /generate", r.ServedBy(r.Ask("/generate", `{"text":"a"}`)), workers[0])
	}
}

func TestVLLMGetsAnAdaptersNameAlone(t *testing.T) {
	rt.Meanwhile(t)
	worker := rt.NewWorkers(t, 1, workertest.Options{})[0]
	worker.PoseAsVLLM()
	r := rt.Serve(t, router.Options{DebugHeaders: true}, worker)
	for _, route := range rt.StreamingRoutes[1:] {
		asking := func(name string) string {
			return strings.Replace(route.Body(rt.Prose(500, route.Path), false), `"m"`, `"`+name+`"`, 1)
		}
		r.Ask(route.Path, asking(workertest.Model))
		r.ForgetCalls()
		rt.Equal(t, "its match with the base model's prompt", r.Ask(route.Path, asking(workertest.Adapter)).MatchedTokens(), 0)
		rt.Equal(t, "the body", r.OnlyCall().Body, asking(workertest.Adapter))
	}
}
