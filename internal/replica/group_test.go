package replica

import (
	"strings"
	"testing"
)

func FuzzParseServer(f *testing.F) {
	f.Add("nats://me:secret@[::1]:4222")
	f.Add("TLS://secret@host/")
	f.Fuzz(func(t *testing.T, text string) {
		if server, err := ParseServer(text); err == nil && strings.Contains(server.URL, "@") {
			t.Errorf("%q is shown as %q", text, server.URL)
		}
	})
}
