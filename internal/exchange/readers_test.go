package exchange

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestABodyIsReadLessDeeplyRatherThanKeptWaiting(t *testing.T) {
	const unread = depth(255)
	tests := []struct {
		name       string
		stuckLanes int
		bodyBytes  int
		leaveAfter time.Duration
		want       depth
		wantWait   time.Duration
	}{
		{"a free reader tokenizes", 0, largeBodyBytes, time.Hour, asTokens, 0},
		{"a small body passes large ones", 2, largeBodyBytes - 1, time.Hour, asTokens, 0},
		{"behind a stuck lane it is matched on bytes", 1, largeBodyBytes, time.Hour, asBytes, readerWait},
		{"behind two it is placed by load", 2, largeBodyBytes, time.Hour, withoutPrompt, 2 * readerWait},
		{"a client that leaves costs no read", 1, largeBodyBytes, readerWait / 2, unread, readerWait / 2},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newReaders()
				serving, stop := context.WithCancel(t.Context())
				defer stop()
				go r.run(serving, func(cause any) { t.Errorf("panic: %v", cause) })
				for range tt.stuckLanes * runtime.GOMAXPROCS(0) {
					go r.do(serving, largeBodyBytes, func(depth) { <-serving.Done() })
				}
				time.Sleep(time.Minute)

				client, leave := context.WithTimeout(serving, tt.leaveAfter)
				defer leave()
				began, got := time.Now(), unread
				r.do(client, tt.bodyBytes, func(d depth) { got = d })
				if waited := time.Since(began); got != tt.want || waited != tt.wantWait {
					t.Errorf("depth %d after %v, want %d after %v", got, waited, tt.want, tt.wantWait)
				}
			})
		})
	}
}
