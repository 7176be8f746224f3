package bench

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

func replayWith(t *testing.T, url string, more ...string) error {
	t.Helper()
	args := []string{"--url", url, "--model", "m", "--workload", "docqa", "--requests", "20", "--rate", "100", "--speed", "1000"}
	return runReplay(t.Context(), append(args, more...), nil, io.Discard, io.Discard)
}

func TestReplaySendsFixedHeadersAndAnIDForEachSession(t *testing.T) {
	var mu sync.Mutex
	turns := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Smg-Priority") != "bulk" || r.Host != "models.test:80" {
			t.Errorf("%s came for %s with %v", r.URL, r.Host, r.Header)
		}
		if id := r.Header.Get("X-Session-Id"); r.Method == http.MethodPost && id == r.Header.Get("X-Smg-Routing-Key") {
			mu.Lock()
			turns[id]++
			mu.Unlock()
		}
		fmt.Fprint(w, shortStream)
	}))
	defer server.Close()
	err := replayWith(t, server.URL, "--seeds", "1", "2",
		"--header", "x-smg-priority:bulk", " HOST : models.test:80", "--session-header", "x-session-id", "--session-header", "X-SMG-Routing-Key")
	if got := slices.Collect(maps.Values(turns)); err != nil || !slices.Equal(got, []int{10, 10, 10, 10}) {
		t.Errorf("turns by id: %v (%v); want two runs of two sessions, each of ten turns", turns, err)
	}
}

func TestAKeyInAHeaderIsNeverShown(t *testing.T) {
	const key = "key-of-the-gateway"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("X-Api-Key")+" is not known", http.StatusBadRequest)
	}))
	defer server.Close()
	for args, want := range map[string]string{
		"--header|x-api-key: " + key:                   "[header] is not known",
		"--header|x-api-key " + key:                    "a colon",
		"--header|x-api-key=" + key:                    "a colon",
		"--header|x-api-key:":                          "a colon",
		"--header|x-api-key: " + key + "\nx-more: 1":   "line break",
		"--header|content-length: 5":                   "cannot be set",
		"--session-header|x-api-key: " + key:           "only the header's name",
		"--session-header|x-id|--header|X-ID: " + key:  "remove one",
		"--header|X-ID: a|--session-header|x-id|x-key": "remove one",
	} {
		if err := replayWith(t, server.URL, strings.Split(args, "|")...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key) {
			t.Errorf("%q: got %v, want %q and no key", args, err, want)
		}
	}
}
