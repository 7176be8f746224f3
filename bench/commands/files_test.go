package commands

import (
	"bufio"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

// A file that is read as something else, or without its chats, would time other code.
func TestTheMadeUpTracesAreWhatTheyClaim(t *testing.T) {
	for _, test := range []struct {
		format trace.Format
		write  func(writer, int)
		items  int
		chats  bool
	}{
		{trace.Azure, azure, 300, false}, {trace.BurstGPT, burstGPT, 300, true}, {trace.Mooncake, mooncake, 300, false},
		{trace.Bailian, bailian, 300, true}, {trace.Recorded, recorded, 300, true}, {trace.Bodies, bodies, 300, false},
		{trace.ShareGPT, shareGPT, 20, true}, {trace.CodingSessions, codingSessions, 2, true},
	} {
		file, err := os.Create(filepath.Join(t.TempDir(), "input"))
		if err != nil {
			t.Fatal(err)
		}
		w := writer{bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))}
		test.write(w, test.items)
		w.Flush()
		file.Close()
		got, err := trace.Read(t.Context(), file.Name(), trace.Options{})
		if err != nil {
			t.Fatal(err)
		}
		requests := replay.CountRequests(got.Sessions)
		if got.Format != test.format || requests < test.items || requests > len(got.Sessions)*3/2 != test.chats {
			t.Errorf("%s is read as %s, with %d requests in %d sessions", test.format, got.Format, requests, len(got.Sessions))
		}
	}
}
