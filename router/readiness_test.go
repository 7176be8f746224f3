package router_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// writeLargeTokenizer writes one that takes far longer to load than a worker takes to join.
func writeLargeTokenizer(t *testing.T) (dir string) {
	dir = workertest.WriteTokenizer(t)
	path := filepath.Join(dir, "tokenizer.json")
	var vocabulary strings.Builder
	vocabulary.WriteString(`"vocab":{`)
	for id := 256; id < 150_000; id++ {
		fmt.Fprintf(&vocabulary, `"word%d":%d,`, id, id)
	}
	text := strings.Replace(string(must(os.ReadFile(path))), `"vocab":{`, vocabulary.String(), 1)
	equal(t, "writing the tokenizer", os.WriteFile(path, []byte(text), 0o600), nil)
	return dir
}

// cacheTokenizer moves a tokenizer to where a cache in Hugging Face's layout has test/model.
func cacheTokenizer(t *testing.T, dir, cache string) {
	repository, commit := filepath.Join(cache, "models--test--model"), strings.Repeat("5", 40)
	for _, folder := range []string{"refs", "snapshots"} {
		equal(t, "making a folder", os.MkdirAll(filepath.Join(repository, folder), 0o700), nil)
	}
	equal(t, "naming the commit", os.WriteFile(filepath.Join(repository, "refs", "main"), []byte(commit), 0o600), nil)
	equal(t, "moving the files", os.Rename(dir, filepath.Join(repository, "snapshots", commit)), nil)
}

func TestTheFirstPromptAfterReadinessIsMatchedOnTokens(t *testing.T) {
	tests := []struct {
		name, probe string
		inCache     bool
	}{
		{"in a folder", "/readiness", false},
		{"in the Hugging Face cache", "/health_generate", true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			useHub(t, http.HandlerFunc(workertest.Silence))
			name := writeLargeTokenizer(t)
			if test.inCache {
				cacheTokenizer(t, name, os.Getenv("HF_HUB_CACHE"))
				name = "test/model"
			}
			r := launch(t, debugged, newWorkers(t, 2, workertest.Options{Tokenizer: name})...)
			eventually(t, "it is ready", func() bool { return r.get(test.probe).status == http.StatusOK })
			equal(t, "the tokenizer's status", r.fleet().Tokenizer.Status, "ready")
			body := newChat(prose(1000)).body()
			r.ask(chatPath, body)
			equal(t, "the first prompt matches", r.ask(chatPath, body).matchedTokens() > 900, true)
		})
	}
}

func TestReadinessDoesNotWaitOutAHubThatHangs(t *testing.T) {
	for name, downloaded := range map[string]bool{"a first download": false, "an earlier download to confirm": true} {
		t.Run(name, func(t *testing.T) {
			useHub(t, http.HandlerFunc(workertest.Silence))
			if downloaded {
				cacheTokenizer(t, workertest.WriteTokenizer(t), filepath.Join(os.Getenv("XDG_CACHE_HOME"), "warmpath", "tokenizers"))
			}
			r := launch(t, router.Options{}, newWorkers(t, 1, workertest.Options{Tokenizer: "test/model"})...)
			within(t, 2*time.Second, "it is ready", r.ready)
			equal(t, "the tokenizer's status", r.fleet().Tokenizer.Status, "loading")
		})
	}
}

func TestALaterTokenizerNeverFailsReadiness(t *testing.T) {
	meanwhile(t)
	large := writeLargeTokenizer(t)
	for _, model := range []string{workertest.Model, "another/model"} {
		r := newRig(t, 1, router.Options{})
		equal(t, "ready at first", r.ready(), true)
		for _, worker := range newWorkers(t, 2, workertest.Options{Model: model, Tokenizer: large}) {
			r.addWorker(worker)
		}
		eventually(t, "the later tokenizer has loaded", func() bool {
			equal(t, "ready meanwhile", r.ready(), true)
			return r.fleet().Tokenizers[model].Name == large
		})
	}
}
