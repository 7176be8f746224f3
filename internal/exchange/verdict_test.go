package exchange

import (
	"io"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

func TestOnlyTheWorkersOwnFaultsCount(t *testing.T) {
	tests := []struct {
		name    string
		outcome relay.Outcome
		silent  bool
		want    record.Verdict
	}{
		{"an answer", relay.Outcome{Status: 200}, false, record.VerdictSuccess},
		{"a bad prompt is the client's doing", relay.Outcome{Status: 400}, true, record.VerdictNeutral},
		{"a full queue", relay.Outcome{Status: 503}, true, record.VerdictNeutral},
		{"a feature that the engine lacks", relay.Outcome{Status: 501}, true, record.VerdictNeutral},
		{"an engine crash", relay.Outcome{Status: 500}, true, record.VerdictFault},
		{"a broken connection", relay.Outcome{Err: io.ErrUnexpectedEOF}, false, record.VerdictFault},
		{"a client that left", relay.Outcome{Err: relay.ErrClientGone}, true, record.VerdictNeutral},
		{"our own shutdown", relay.Outcome{Err: ErrShuttingDown}, true, record.VerdictNeutral},
		{"a timeout on a worker that is producing", relay.Outcome{Err: ErrTimeout}, false, record.VerdictNeutral},
		{"a timeout on a silent one", relay.Outcome{Err: ErrTimeout}, true, record.VerdictFault},
	}
	for _, test := range tests {
		if got := verdictOf(test.outcome, test.silent); got != test.want {
			t.Errorf("%s: verdict %d, want %d", test.name, got, test.want)
		}
	}
}

func TestBackoffGrowsToItsCap(t *testing.T) {
	retry := Retry{InitialBackoff: 100 * time.Millisecond, MaxBackoff: time.Second, Multiplier: 2, Jitter: 0.1}
	for round, middle := range map[int]time.Duration{0: 100 * time.Millisecond, 2: 400 * time.Millisecond, 5000: time.Second} {
		for range 100 {
			if pause := retry.backoff(round); (pause - middle).Abs() > middle/10 {
				t.Fatalf("round %d pauses %v, want within 10%% of %v", round, pause, middle)
			}
		}
	}
}
