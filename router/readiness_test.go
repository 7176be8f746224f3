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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// writeLargeTokenizer writes one that takes far longer to load than a worker takes to join.
func writeLargeTokenizer(t *testing.T) (dir string) {
	dir = workertest.WriteTokenizer(t)
	path := filepath.Join(dir, "tokenizer.json")
	var vocabulary strings.Builder
	vocabulary.WriteString(`"vocab":{`)
	for id := 256; id < 60_000; id++ {
		fmt.Fprintf(&vocabulary, `"word%d":%d,`, id, id)
	}
	text := strings.Replace(string(rt.Must(os.ReadFile(path))), `"vocab":{`, vocabulary.String(), 1)
	rt.Equal(t, "writing the tokenizer", os.WriteFile(path, []byte(text), 0o600), nil)
	return dir
}

// cacheTokenizer moves a tokenizer to where a cache in Hugging Face's layout has test/model.
func cacheTokenizer(t *testing.T, dir, cache string) {
	repository, commit := filepath.Join(cache, "models--test--model"), strings.Repeat("5", 40)
	for _, folder := range []string{"refs", "snapshots"} {
		rt.Equal(t, "making a folder", os.MkdirAll(filepath.Join(repository, folder), 0o700), nil)
	}
	rt.Equal(t, "naming the commit", os.WriteFile(filepath.Join(repository, "refs", "main"), []byte(commit), 0o600), nil)
	rt.Equal(t, "moving the files", os.Rename(dir, filepath.Join(repository, "snapshots", commit)), nil)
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
			r := rt.Launch(t, rt.Debugged, rt.NewWorkers(t, 2, workertest.Options{Tokenizer: name})...)
			rt.Eventually(t, "it is ready", func() bool { return r.Get(test.probe).Status == http.StatusOK })
			rt.Equal(t, "the tokenizer's status", r.Fleet().Tokenizer.Status, "ready")
			body := rt.NewChat(rt.Prose(1000)).Body()
			r.Ask(rt.ChatPath, body)
			rt.Equal(t, "the first prompt matches", r.Ask(rt.ChatPath, body).MatchedTokens() > 900, true)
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
			r := rt.Launch(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{Tokenizer: "test/model"})...)
			rt.Within(t, 2*time.Second, "it is ready", r.Ready)
			rt.Equal(t, "the tokenizer's status", r.Fleet().Tokenizer.Status, "loading")
		})
	}
}
