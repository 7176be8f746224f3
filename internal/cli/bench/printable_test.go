package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/clitest"
)

func TestNamesOfFilesAndWordsOfServersDoNotSteerTheTerminal(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1)%2 == 0 {
			http.Error(w, "busy\x1b[2J", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, shortStream)
	}))
	defer server.Close()
	var rows strings.Builder
	for i := range 20 {
		fmt.Fprintf(&rows, `{"timestamp":%d,"input_length":100,"output_length":2,"hash_ids":[%[1]d]}`+"\n", i)
	}
	path := filepath.Join(t.TempDir(), "day\x1b[31m.jsonl")
	if err := os.WriteFile(path, []byte(rows.String()), 0o600); err != nil {
		t.Fatal(err)
	}

	for _, args := range [][]string{
		{"simulate", "--trace", path},
		{"simulate", "--trace", path, "--find", "goodput"},
		{"simulate", "--trace", path + ".missing"},
		{"replay", "--trace", path, "--url", server.URL, "--model", "m"},
	} {
		var out strings.Builder
		clitest.Run(t.Context(), Run, args, nil, &out, &out)
		if strings.Contains(out.String(), "\x1b") || !strings.Contains(out.String(), `day\x1b[31m.jsonl`) {
			t.Errorf("%q printed %q", args, out.String())
		}
	}
}
