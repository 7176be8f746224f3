package replica

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestANilGroupDoesNothing(t *testing.T) {
	g, err := New(Options{}, nil)
	var snapshot record.Snapshot
	g.Listen("topic", nil)
	g.Broadcast("topic", nil)
	g.Run(t.Context(), nil)
	if g.Snapshot(&snapshot); err != nil || g.Journal() != nil || g.ID() != "" || snapshot.Replicas != nil {
		t.Errorf("without NATS: error %v, journal %v, state %v", err, g.Journal(), snapshot.Replicas)
	}
}

func FuzzParseServer(f *testing.F) {
	f.Add("nats://me:secret@[::1]:4222")
	f.Add("TLS://secret@host/")
	f.Fuzz(func(t *testing.T, text string) {
		if server, err := ParseServer(text); err == nil && strings.Contains(server.URL, "@") {
			t.Errorf("%q is shown as %q", text, server.URL)
		}
	})
}
