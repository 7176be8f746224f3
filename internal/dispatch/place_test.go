package dispatch

import (
	"errors"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// panicOnce makes the policy of one role panic at its next choice.
func (f *testFleet) panicOnce(role record.Role) {
	armed := true
	f.onPick(func(choosing record.Role) {
		if armed && choosing == role {
			armed = false
			panic("a bug")
		}
	})
}

func requirePanicked(t *testing.T, decision Decision) {
	t.Helper()
	caught, ok := errors.AsType[*PanicError](decision.Err)
	if decision.Status != Refused || decision.Lease != nil || !ok || caught.Value != "a bug" || len(caught.Stack) == 0 {
		t.Fatalf("the decision is %+v, want a refusal with the panic", decision)
	}
}

func TestAPanicWhileAQueuedRequestIsPlacedRefusesOnlyThatRequest(t *testing.T) {
	for role, roles := range map[record.Role][]record.Role{
		record.Regular: regular(2),
		record.Prefill: {record.Prefill, record.Prefill, record.Decode, record.Decode},
		record.Decode:  {record.Prefill, record.Prefill, record.Decode, record.Decode},
	} {
		t.Run(role.String(), func(t *testing.T) {
			f := newFleet(Options{Limits: Limits{MaxOpen: 1, QueueSize: 2}}, roles...)
			running, unlucky, next := f.request(100), f.request(100), f.request(100)
			for _, r := range []*Request{running, unlucky, next} {
				f.Submit(f.now, r)
			}
			for lease := f.Decision(running).Lease; lease != nil; lease = lease.Prefill {
				f.Finish(f.now, lease, served)
			}
			f.panicOnce(role)
			f.Close(f.now, running, 0)
			requirePanicked(t, f.Decision(unlucky))
			equal(t, "it alone is told", slices.Equal(noticesOf[Decided](f), []Decided{{unlucky}}), true)
			equal(t, "it holds a place until it is closed", f.Decision(unlucky).Admitted, true)
			equal(t, "the load", f.load(), 0)
			f.Close(f.now, unlucky, 0)
			equal(t, "the next one's status", f.Decision(next).Status, Placed)
		})
	}
}

func TestAPanicWhileAQuarantinedRequestIsPlacedRefusesOnlyThatRequest(t *testing.T) {
	f, cut := afterACrash(3, 2)
	f.panicOnce(record.Regular)
	f.pass(crashSettleTime)
	requirePanicked(t, f.Decision(cut[0]))
	equal(t, "the other's worker", f.latest(cut[1]), "w1")
	equal(t, "both are told", slices.Equal(noticesOf[Decided](f), []Decided{{cut[0]}, {cut[1]}}), true)
	equal(t, "the load", f.load(), 1)
}
