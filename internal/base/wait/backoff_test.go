package wait

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABackoffDoublesUpToItsBoundAndResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backoff Backoff
		for range 2 {
			for _, millis := range []time.Duration{50, 100, 200, 400, 800, 1600, 2000, 2000} {
				start, most := time.Now(), millis*time.Millisecond
				err := backoff.Sleep(t.Context())
				if slept := time.Since(start); err != nil || slept < most/2 || slept > most {
					t.Errorf("slept %v with error %v, want %v to %v", slept, err, most/2, most)
				}
			}
			backoff.Reset()
		}
	})
}
