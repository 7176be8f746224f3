package main

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestARequestCostsThreeMessagesAndTheLoadIsMirrored(t *testing.T) {
	p := plan{workers: 4, routers: 3, length: 20 * time.Second}
	r, err := measure(p, replay.RAG(), 5)
	if err != nil {
		t.Fatal(err)
	}
	snapshots := 20 * p.routers
	if news := r.packets - snapshots; r.open == 0 || news > 3*r.requests-r.open || news < 3*r.requests-2*r.open || r.indexBytes < 1000 {
		t.Errorf("got %+v", r)
	}
}
