package auto

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

// routes maps a path to its reply. The reply "401" is that status, and a missing one is a 404.
type routes map[string]string

func (replies routes) serve(t *testing.T) engine.Endpoint {
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch reply := replies[r.URL.Path]; reply {
		case "":
			w.WriteHeader(http.StatusNotFound)
		case "401":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			_, _ = io.WriteString(w, reply)
		}
	}))
	t.Cleanup(worker.Close)
	return engine.Endpoint{URL: worker.URL}
}

func ownedBy(owner string) string { return `{"data":[{"id":"m","owned_by":"` + owner + `"}]}` }

func llamaCpp(slots string) routes {
	return routes{"/v1/models": ownedBy("llamacpp"), "/props": `{"default_generation_settings":{"n_ctx":4096},"total_slots":` + slots + `}`}
}

const sglangInfo, vllmVersion, vllmInfo = `{"version":"0.5.1","max_total_num_tokens":1000}`, `{"version":"0.36.0"}`, `{"vllm_config":"model='m'"}`

func TestFind(t *testing.T) {
	for name, test := range map[string]struct {
		worker  routes
		options Options
		engine  string
		tokens  int
	}{
		"SGLang":                               {routes{"/v1/models": ownedBy("sglang"), "/server_info": sglangInfo}, Options{CacheTokens: 5}, "sglang", 1000},
		"an old SGLang":                        {routes{"/get_server_info": sglangInfo}, Options{}, "sglang", 1000},
		"SGLang that withholds its settings":   {routes{"/v1/models": ownedBy("sglang")}, Options{CacheTokens: 5}, "sglang", 5},
		"SGLang behind a key":                  {routes{"/v1/models": "401", "/server_info": "401", "/version": "401"}, Options{}, "sglang", 0},
		"SGLang behind another router":         {routes{"/v1/models": ownedBy("local"), "/model_info": `{"model_path":"m"}`}, Options{}, "sglang", 0},
		"a worker that names no owner":         {routes{"/v1/models": `{"data":[{"id":"m"}]}`}, Options{}, "sglang", 0},
		"vLLM":                                 {routes{"/v1/models": ownedBy("vllm")}, Options{}, "vllm", 0},
		"vLLM in development mode":             {routes{"/v1/models": ownedBy("vllm"), "/server_info": vllmInfo}, Options{}, "vllm", 0},
		"vLLM behind a key":                    {routes{"/v1/models": "401", "/version": vllmVersion, "/server_info": vllmInfo}, Options{}, "vllm", 0},
		"llama.cpp, whose slots share":         {llamaCpp("4"), Options{}, "openai", 4096},
		"llama.cpp, whose slots divide":        {llamaCpp("8"), Options{}, "openai", 8 * 4096},
		"the operator knows llama.cpp better":  {llamaCpp("4"), Options{CacheTokens: 16384}, "openai", 16384},
		"any other server":                     {routes{"/v1/models": ownedBy("library"), "/version": vllmVersion}, Options{}, "openai", 0},
		"the flag overrules what it says":      {routes{"/v1/models": ownedBy("vllm")}, Options{Backend: "openai"}, "openai", 0},
		"the flag spares it another's routes":  {routes{"/v1/models": ownedBy("x"), "/server_info": "<html>"}, Options{Backend: "openai"}, "openai", 0},
		"the flag names one that says nothing": {routes{}, Options{Backend: "vllm"}, "vllm", 0},
	} {
		t.Run(name, func(t *testing.T) {
			worker, found := test.worker.serve(t), engine.NewFound(test.options.First(), test.options.Find)
			// The second reading starts from what the first has found.
			for range 2 {
				info, err := found.Describe(t.Context(), worker)
				if err != nil || info.Engine != test.engine || found.Current() != engines[test.engine] || info.CapacityTokens != test.tokens {
					t.Fatalf("got %+v, %v; want %s with %d tokens", info, err, test.engine, test.tokens)
				}
			}
		})
	}
}

func TestAnyEngineCanReplaceAnyOther(t *testing.T) {
	for name, worker := range map[string]routes{"sglang": {"/v1/models": ownedBy("sglang")}, "vllm": {"/v1/models": ownedBy("vllm")}, "openai": llamaCpp("1")} {
		for lastName, last := range engines {
			if found, _, err := (Options{}).Find(t.Context(), worker.serve(t), last); err != nil || found != engines[name] {
				t.Errorf("got %T, %v for %s in the place of %s", found, err, name, lastName)
			}
			if _, advises := last.(engine.Adviser); !advises {
				t.Errorf("doctor needs the advice of %s", lastName)
			}
		}
	}
}
