package fleet

import (
	"strings"
	"testing"
)

func TestWorkerURLsAreNormalized(t *testing.T) {
	for text, want := range map[string]string{
		"http://w1:30000":        "http://w1:30000",
		" HTTP://W1:30000//\r":   "http://w1:30000", //nolint:gocritic // as pasted from a file
		"https://[::1]:8443/":    "https://[::1]:8443",
		"http://proxy/Pool%2Fa/": "http://proxy/Pool%2Fa",
	} {
		if got, err := ParseWorkerURL(text); err != nil || got.String() != want {
			t.Errorf("ParseWorkerURL(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestBadWorkerURLsNameTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"w1:30000":               "write http://w1:30000",
		"http://a:1,http://b:2":  "spaces between",
		"grpc://w1:30000":        "http or https",
		"http://":                "http://host:port",
		"http://w1:port":         "http://host:port",
		"http://::1:30000":       "[address]:port",
		"http://w1:70000":        "from 1 to 65535",
		"http://w1:30000/v1/":    "write http://w1:30000",
		"http://me:secret@w1":    "remove the user name",
		"http://w1/?key=secret":  "remove it",
		"http://w1:0?key=secret": "remove it",
	} {
		_, err := ParseWorkerURL(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("ParseWorkerURL(%q) fails with %v; want %q and no secret", text, err, want)
		}
	}
}
