package replicas

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestARequestCostsThreeMessagesAndTheLoadIsMirrored(t *testing.T) {
	p := plan{Workers: 4, Routers: 3, Length: 20 * time.Second}
	r, err := p.measure(t.Context(), replay.RAG(), 5)
	if err != nil {
		t.Fatal(err)
	}
	snapshots := 20 * p.Routers
	if news := r.Packets - snapshots; r.Open == 0 || news > 3*r.Requests-r.Open || news < 3*r.Requests-2*r.Open || r.IndexBytes < 1000 {
		t.Errorf("got %+v", r)
	}
}
