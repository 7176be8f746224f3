package hub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/prompt/hub"
)

const (
	model  = "acme/tiny"
	secret = "hf_secret"
)

var (
	firstCommit  = strings.Repeat("a", 40)
	secondCommit = strings.Repeat("b", 40)
	modelFiles   = map[string]string{"tokenizer.json": "{1}", "tokenizer_config.json": "{2}", "chat_template.jinja": "{{ 3 }}"}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// machine is an empty home folder and a hub of its own.
type machine struct {
	*testing.T
	env      map[string]string
	hub      *httptest.Server
	requests atomic.Int32
}

func newMachine(t *testing.T, handler http.Handler) *machine {
	m := &machine{T: t}
	m.hub = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(m.hub.Close)
	m.env = map[string]string{"HOME": t.TempDir(), "TMPDIR": t.TempDir(), "HF_ENDPOINT": m.hub.URL + "/"}
	return m
}

func (m *machine) find(name, revision string) (string, error) {
	return hub.Find(m.Context(), name, hub.Options{Revision: revision, Getenv: m.getenv})
}

func (m *machine) getenv(key string) string { return m.env[key] }

// wantFiles checks that name leads to a folder with exactly these files.
func (m *machine) wantFiles(name, revision string, want map[string]string) string {
	m.Helper()
	dir, err := m.find(name, revision)
	if got := filesUnder(dir); err != nil || !maps.Equal(got, want) {
		m.Errorf("Find(%q, %q) = %v, %v; want %v", name, revision, got, err, want)
	}
	return dir
}

func (m *machine) wantError(name, revision string, parts ...string) {
	m.Helper()
	_, err := m.find(name, revision)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), secret) {
			m.Errorf("Find(%q) failed with %v; want %q and no token", name, err, part)
		}
	}
}

func (m *machine) wantRequests(want int32) {
	m.Helper()
	if got := m.requests.Swap(0); got != want {
		m.Errorf("the hub got %d requests, want %d", got, want)
	}
}

func filesUnder(dir string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ os.DirEntry, _ error) error {
		if data, err := os.ReadFile(path); err == nil {
			files[strings.TrimPrefix(path, dir+"/")] = string(data)
		}
		return nil
	})
	return files
}

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// serve answers for one revision of the model.
func serve(revision, commit string, files map[string]string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /"+model+"/resolve/{revision}/{file}", func(w http.ResponseWriter, r *http.Request) {
		content, ok := files[r.PathValue("file")]
		if !ok || r.PathValue("revision") != revision {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("X-Repo-Commit", commit)
		_, _ = io.WriteString(w, content)
	})
	return mux
}

func TestLocalPaths(t *testing.T) {
	m := newMachine(t, http.NotFoundHandler())
	dir := write(t, t.TempDir(), modelFiles)
	m.wantFiles(dir, "", modelFiles)
	m.wantFiles(filepath.Join(dir, "tokenizer.json"), "", modelFiles)
	m.wantError(filepath.Join(dir, "chat_template.jinja"), "", "is a file", "--tokenizer-path")
	m.wantError(t.TempDir(), "", "holds no tokenizer.json")
	m.wantError(filepath.Join(dir, "absent"), "", "neither a folder", "--tokenizer-path")
	m.wantRequests(0)
}

func TestBadNamesNeverReachTheHub(t *testing.T) {
	m := newMachine(t, http.NotFoundHandler())
	for _, name := range []string{"", "a/b/c", "../x/y", "a/b..c", "a b", "a/b?c", "a--b", "s3://a/b", "/x/models--../snapshots/y"} {
		m.wantError(name, "", "--tokenizer-path")
	}
	for _, revision := range []string{"../x", "a/../../b", "a b", "a?b"} {
		m.wantError(model, revision, "not a branch, tag or commit")
	}
	m.wantRequests(0)
}

func TestHuggingFaceCache(t *testing.T) {
	for variable, below := range map[string]string{
		"HF_HUB_CACHE": ".", "HF_HOME": "hub", "XDG_CACHE_HOME": "huggingface/hub", "HOME": ".cache/huggingface/hub",
	} {
		t.Run(variable, func(t *testing.T) {
			m := newMachine(t, http.NotFoundHandler())
			m.env[variable] = t.TempDir()
			repo := filepath.Join(m.env[variable], below, "models--acme--tiny")
			write(t, repo, map[string]string{"refs/main": firstCommit + "\r\n", "refs/v2": firstCommit})
			write(t, filepath.Join(repo, "snapshots", firstCommit), modelFiles)
			for _, revision := range []string{"", "v2", firstCommit} {
				m.wantFiles(model, revision, modelFiles)
			}
			m.wantFiles("/worker/hub/models--acme--tiny/snapshots/"+firstCommit+"/", "other", modelFiles)
			m.wantRequests(0)
		})
	}
}

func TestPartialSnapshotIsALastResort(t *testing.T) {
	m := newMachine(t, serve("main", firstCommit, modelFiles))
	m.env["HF_HUB_CACHE"] = write(t, t.TempDir(), map[string]string{
		"models--acme--tiny/refs/main":                                    firstCommit,
		"models--acme--tiny/snapshots/" + firstCommit + "/tokenizer.json": "{1}",
	})
	m.env["HF_HUB_OFFLINE"] = "1"
	m.wantFiles(model, "", map[string]string{"tokenizer.json": "{1}"})
	delete(m.env, "HF_HUB_OFFLINE")
	m.wantFiles(model, "", modelFiles)
}

func TestDownloadFollowsABranchAndOutlivesTheHub(t *testing.T) {
	var current atomic.Value
	withWeights := maps.Clone(modelFiles)
	withWeights["model.safetensors"] = "large"
	current.Store(serve("main", firstCommit, withWeights))
	m := newMachine(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		current.Load().(http.Handler).ServeHTTP(w, r)
	}))
	m.wantFiles(model, "", modelFiles)
	m.wantRequests(8)
	m.wantFiles(model, "", modelFiles)
	m.wantRequests(1)

	changed := map[string]string{"tokenizer.json": "{4}"}
	current.Store(serve("main", secondCommit, changed))
	m.wantFiles(model, "", changed)
	m.wantRequests(8)
	m.wantFiles(model, firstCommit, modelFiles)

	m.env["HF_HUB_OFFLINE"] = "True"
	m.wantFiles(model, "", changed)
	m.wantError("acme/other", "", "HF_HUB_OFFLINE")
	m.wantRequests(0)

	m.env["HF_HUB_OFFLINE"] = "0"
	m.hub.Close()
	m.wantFiles(model, "", changed)
	m.wantError("acme/other", "", "cannot reach", "HF_ENDPOINT")
}

func TestRevisions(t *testing.T) {
	workerPath := "/worker/hub/models--acme--tiny/snapshots/" + firstCommit
	newMachine(t, serve(firstCommit, firstCommit, modelFiles)).wantFiles(workerPath, "", modelFiles)
	newMachine(t, serve("refs/pr/7", firstCommit, modelFiles)).wantFiles(model, "refs/pr/7", modelFiles)

	for _, revision := range []string{"main", firstCommit} {
		m := newMachine(t, serve(revision, "../not a commit", modelFiles))
		dir := m.wantFiles(model, revision, modelFiles)
		m.hub.Close()
		if again := m.wantFiles(model, revision, modelFiles); again != dir {
			t.Errorf("a mirror's download moved from %s to %s", dir, again)
		}
	}
}

func TestUnwritableHomeUsesATemporaryFolder(t *testing.T) {
	m := newMachine(t, serve("main", firstCommit, modelFiles))
	// A file blocks even root, whom permissions would not.
	m.env["HOME"] = filepath.Join(write(t, t.TempDir(), map[string]string{"file": ""}), "file")
	dir := m.wantFiles(model, "", modelFiles)
	if !strings.HasPrefix(dir, m.env["TMPDIR"]) {
		t.Errorf("downloaded to %s, want it under TMPDIR", dir)
	}
	m.wantRequests(8)
	m.wantFiles(model, firstCommit, modelFiles)
	m.wantRequests(0)

	if err := os.Chmod(filepath.Join(dir, "../../.."), 0o777); err != nil {
		t.Fatal(err)
	}
	m.wantError(model, "", "others can write", "XDG_CACHE_HOME")
	m.env["TMPDIR"] = m.env["HOME"]
	m.wantError(model, "", "XDG_CACHE_HOME")
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	cdn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "" {
			t.Errorf("the CDN got Authorization %q", got)
		}
		serve("main", "", modelFiles).ServeHTTP(w, r)
	}))
	defer cdn.Close()
	gate := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secret:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.RawQuery == "":
			http.Redirect(w, r, r.URL.Path+"?moved", http.StatusTemporaryRedirect)
		default:
			w.Header().Set("X-Repo-Commit", firstCommit)
			http.Redirect(w, r, cdn.URL+r.URL.Path, http.StatusFound)
		}
	})
	saved := write(t, t.TempDir(), map[string]string{"token": "\ufeff" + secret + "\r\n\r\n"})
	for variable, value := range map[string]string{"HF_TOKEN": secret + "\n", "HF_HOME": saved, "HF_TOKEN_PATH": saved + "/token"} {
		m := newMachine(t, gate)
		m.env[variable] = value
		if dir := m.wantFiles(model, "", modelFiles); filepath.Base(dir) != firstCommit {
			t.Errorf("with %s, downloaded to %s; want the commit's folder", variable, dir)
		}
	}
}

func TestFailuresNameTheFixAndKeepNothing(t *testing.T) {
	reply := func(status int, header, value string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(header, value)
			w.WriteHeader(status)
		}
	}
	onConfig := func(h http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/tokenizer_config.json") {
				h.ServeHTTP(w, r)
			} else {
				serve("main", firstCommit, modelFiles).ServeHTTP(w, r)
			}
		}
	}
	tests := []struct {
		name  string
		hub   http.Handler
		token string
		want  string
	}{
		{"gated, no token", reply(401, "X-Error-Code", "GatedRepo"), "", "gated; accept its terms on the hub and set HF_TOKEN"},
		{"gated, terms not accepted", reply(403, "X-Error-Code", "GatedRepo"), secret, "with the token's account"},
		{"private or misspelt", reply(401, "X-Error-Code", "RepoNotFound"), "", "set HF_TOKEN if it is private"},
		{"expired token", reply(401, "X-Error-Code", ""), secret, "check that HF_TOKEN is valid"},
		{"two tokens", http.NotFoundHandler(), secret + "\n" + secret, "HF_TOKEN holds more than a token"},
		{"no such model", reply(404, "X-Error-Code", "RepoNotFound"), secret, "no model of that name"},
		{"no such revision", reply(404, "X-Error-Code", "RevisionNotFound"), "", `no revision "main"`},
		{"no tokenizer.json", reply(404, "X-Error-Code", "EntryNotFound"), "", "tokenizer.json was not found"},
		{"a login page", reply(200, "Content-Type", "text/html; charset=utf-8"), "", "web page"},
		{"too large", reply(200, "Content-Length", fmt.Sprint(1<<30)), "", "over 256 MiB"},
		{"a redirect loop", reply(302, "Location", "/?signature="+secret), "", "too many redirects"},
		{"a later file is cut short", onConfig(reply(200, "Content-Length", "10")), "", "downloading tokenizer_config.json"},
		{"a later file fails", onConfig(reply(503, "Retry-After", "1")), "", "HTTP 503 for tokenizer_config.json"},
		{"the branch moves", onConfig(serve("main", secondCommit, modelFiles)), "", "changed during the download"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			m := newMachine(t, test.hub)
			m.env["HF_TOKEN"] = test.token
			m.wantError(model, "", model, test.want)
			if left := filesUnder(m.env["HOME"]); len(left) > 0 {
				t.Errorf("left %v", left)
			}
		})
	}

	m := newMachine(t, http.NotFoundHandler())
	m.env["HF_ENDPOINT"] = "user:" + secret + "@mirror"
	m.wantError(model, "", "HF_ENDPOINT is not a URL")
}

func TestCancelStopsADownload(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	m := newMachine(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "{")
		w.(http.Flusher).Flush()
		cancel()
		<-r.Context().Done()
	}))
	if _, err := hub.Find(ctx, model, hub.Options{Getenv: m.getenv}); !errors.Is(err, context.Canceled) {
		t.Errorf("Find failed with %v, want context.Canceled", err)
	}
}

func TestRoutersShareACache(t *testing.T) {
	m := newMachine(t, serve("main", firstCommit, modelFiles))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { m.wantFiles(model, "", modelFiles) })
	}
	wg.Wait()
}

func TestKimisAndMistralsVocabulariesAreFound(t *testing.T) {
	for _, files := range []map[string]string{
		{"tiktoken.model": "YQ== 0", "tokenizer_config.json": "{}"}, {"tekken.json": "{1}"}, {"tekken.json": "{1}", "tokenizer.json": "{2}"},
	} {
		m := newMachine(t, serve("main", firstCommit, files))
		m.wantFiles(m.wantFiles(model, "", files), "", files)
		m.env["HF_HUB_OFFLINE"] = "1"
		m.wantFiles(model, "", files)
	}
}
