package dispatch

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A placementCase arranges a fleet that takes the first eligible worker, and says where a request of 1,000 tokens then goes.
type placementCase struct {
	name    string
	arrange func(f *testFleet, r *Request)
	want    string
}

func checkPlacements(t *testing.T, roles []record.Role, tests []placementCase) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := newFleet(Options{Breaker: health.BreakerOptions{FailureThreshold: 1}}, roles...).inOrder()
			r := f.request(1000)
			r.Needs.PromptTokens = 1000
			test.arrange(f, r)
			equal(t, "HasUntried", f.HasUntried(f.now, &r.Constraints), test.want != "unplaced")
			equal(t, "the decision", describe(f.Submit(f.now, r)), test.want)
			if test.want == "unplaced" {
				equal(t, "the load", f.load(), 0)
			}
		})
	}
}

func TestWhichWorkerIsEligible(t *testing.T) {
	short := engine.Info{PromptLimit: 500}
	checkPlacements(t, regular(3), []placementCase{
		{"any at first", func(*testFleet, *Request) {}, "w0"},
		{"not one that is down", func(f *testFleet, _ *Request) { f.setDown(0) }, "w1"},
		{"not one that drains", func(f *testFleet, _ *Request) { f.drain(0) }, "w1"},
		{"not one whose breaker is open", func(f *testFleet, _ *Request) { f.Finish(f.now, f.sendTo(0), failed) }, "w1"},
		{"not one that is silent", func(f *testFleet, _ *Request) { f.setSilence(f.now, f.workers[0].Server, silent) }, "w1"},
		{"one that is down if all are", func(f *testFleet, _ *Request) { f.setDown(0, 1, 2) }, "w0 as a last resort"},
		{"a silent one before one that is down", func(f *testFleet, _ *Request) {
			f.setDown(0, 1)
			f.setSilence(f.now, f.workers[2].Server, silent)
		}, "w2 as a last resort"},
		{"one that is down before one that drains", func(f *testFleet, _ *Request) {
			f.drain(0)
			f.setDown(1, 2)
		}, "w1 as a last resort"},

		{"not one that has been tried", func(f *testFleet, r *Request) { r.Tried = f.workers[:2] }, "w2"},
		{"none if all have been", func(f *testFleet, r *Request) { r.Tried = f.workers }, "unplaced"},
		{"none that is down while a tried one is up", func(f *testFleet, r *Request) {
			f.setDown(1, 2)
			r.Tried = f.workers[:1]
		}, "unplaced"},
		{"another server before another rank", func(f *testFleet, r *Request) {
			f.setDown(0, 1, 2)
			f.addServer(record.Regular, 2)
			f.addServer(record.Regular, 2)
			r.Tried = f.workers[3:4]
		}, "w5"},
		{"another rank if no other server is up", func(f *testFleet, r *Request) {
			f.setDown(0, 1, 2)
			f.addServer(record.Regular, 2)
			r.Tried = f.workers[3:4]
		}, "w4"},

		{"the one that is asked for", func(f *testFleet, r *Request) { r.Only = f.workers[2] }, "w2"},
		{"that one even if it is down", func(f *testFleet, r *Request) {
			f.setDown(2)
			r.Only = f.workers[2]
		}, "w2 as a last resort"},
		{"none if that one drains", func(f *testFleet, r *Request) {
			f.drain(2)
			r.Only = f.workers[2]
		}, "unplaced"},
		{"one whose model is known, if that is required", func(f *testFleet, r *Request) {
			f.SetModelName(f.workers[1].Server, "m")
			r.NamedOnly = true
		}, "w1"},
		{"one of the next model", func(f *testFleet, r *Request) { r.Models = []*Model{NewModel(f.model.placement), f.model} }, "w0"},

		{"one that has shown life", func(f *testFleet, r *Request) {
			f.CheckLiveness(f.now, []Sample{{Server: f.workers[2].Server, Alive: true}})
			r.AliveSince = f.now.Add(-time.Second)
		}, "w2"},
		{"any if none has", func(f *testFleet, r *Request) { r.AliveSince = f.now }, "w0"},

		{"one with room for the prompt", func(f *testFleet, _ *Request) { f.setInfo(0, short) }, "w1"},
		{"that one even if it is down", func(f *testFleet, _ *Request) {
			f.setInfo(0, short)
			f.setInfo(1, short)
			f.setDown(2)
		}, "w2 as a last resort"},
		{"one with the adapter, if none has room", func(f *testFleet, r *Request) {
			f.setInfo(0, short)
			f.setInfo(1, engine.Info{PromptLimit: 500, Models: []string{"m", "sql"}})
			f.setInfo(2, short)
			r.Needs.Adapter = "sql"
		}, "w1"},
		{"any if each lacks something else", func(f *testFleet, r *Request) {
			f.setInfo(0, short)
			f.setInfo(1, engine.Info{Unable: engine.ReadingMedia})
			f.setInfo(2, short)
			r.Needs.Abilities = engine.ReadingMedia
		}, "w0"},
		{"none if all would ignore the salt", func(f *testFleet, r *Request) {
			for i := range f.workers {
				f.setInfo(i, engine.Info{Unable: engine.SaltingNative})
			}
			r.Needs.Abilities = engine.SaltingNative
		}, "unplaced"},
	})
}

func TestWhenARequestGoesToAPair(t *testing.T) {
	checkPlacements(t, []record.Role{record.Regular, record.Prefill, record.Prefill, record.Decode, record.Decode}, []placementCase{
		{"a pair before a regular worker", func(*testFleet, *Request) {}, "w1+w3"},
		{"another prefill worker", func(f *testFleet, _ *Request) { f.setDown(1) }, "w2+w3"},
		{"the same prefill worker after a failed decoding", func(f *testFleet, r *Request) { r.Tried = f.workers[3:4] }, "w1+w4"},
		{"a regular worker once a role has been tried", func(f *testFleet, r *Request) { r.Tried = f.workers[1:3] }, "w0"},
		{"none once that has been too", func(f *testFleet, r *Request) { r.Tried = f.workers[:3] }, "unplaced"},
		{"a regular worker while a role is down", func(f *testFleet, _ *Request) { f.setDown(3, 4) }, "w0"},
		{"a pair if that is down too", func(f *testFleet, _ *Request) { f.setDown(0, 1, 2) }, "w1+w3 as a last resort"},
		{"never half a pair", func(f *testFleet, _ *Request) {
			f.drain(0)
			f.drain(3)
			f.drain(4)
		}, "unplaced"},
		{"a regular worker for what a pair cannot serve", func(_ *testFleet, r *Request) { r.Roles = RegularOnly }, "w0"},
		{"a regular worker for what any can", func(_ *testFleet, r *Request) { r.Roles = AnyOne }, "w0"},
		{"else a decode worker alone", func(f *testFleet, r *Request) {
			f.setDown(0)
			r.Roles = AnyOne
		}, "w3"},
	})
}

func TestEachLegOfAPairHoldsItsOwnLoad(t *testing.T) {
	f := newFleet(Options{}, record.Prefill, record.Decode)
	lease := f.Submit(f.now, f.request(1000)).Lease
	equal(t, "the decode leg is a stream", lease.Stream, true)
	equal(t, "the prefill leg is", lease.Prefill.Stream, false)
	equal(t, "the load", f.load(), 2)
	f.Finish(f.now, lease.Prefill, served)
	f.Finish(f.now, lease.Prefill, served)
	equal(t, "the load after the prefill, however often that is finished", f.load(), 1)
	f.Finish(f.now, lease, served)
	equal(t, "the load at the end", f.load(), 0)
}

func TestAModelIsReadyOnlyWithBothRolesUp(t *testing.T) {
	f := newFleet(Options{}, record.Prefill, record.Decode)
	equal(t, "ready", f.Ready(f.model), true)
	f.setDown(1)
	equal(t, "ready with the decode worker down", f.Ready(f.model), false)
	equal(t, "it has only pairs", f.OnlyPairs(f.model), true)
	f.addServer(record.Regular, 1)
	equal(t, "ready with a regular worker", f.Ready(f.model), true)
	equal(t, "it then has only pairs", f.OnlyPairs(f.model), false)
}
