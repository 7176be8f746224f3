package simulate

import (
	"math/rand/v2"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

const pollInterval = 250 * time.Millisecond

// A router is the shipped dispatcher, with one model.
type router struct {
	*dispatch.Dispatcher
	model   *dispatch.Model
	workers []*dispatch.Worker
	gone    bool // replaced by a restart

	notices []dispatch.Notice
	// tickAt is the time of the latest timer that was set for it.
	tickAt time.Time
}

func (s *simulation) startRouters() error {
	s.dealer, s.mirrored = rand.New(rand.NewPCG(s.fleet.Seed, 1)), map[int]*call{}
	for i := range s.fleet.Routers {
		r, err := s.newRouter(i)
		if err != nil {
			return err
		}
		s.routers = append(s.routers, r)
		if s.fleet.LoadReports {
			s.after(pollInterval*time.Duration(i)/time.Duration(s.fleet.Routers), func() { s.poll(i) })
		}
	}
	if s.fleet.Restart.At > 0 {
		s.after(s.fleet.Restart.At, s.restart)
	}
	return nil
}

func (s *simulation) newRouter(number int) (*router, error) {
	policy, err := s.newPolicy()
	if err != nil {
		return nil, err
	}
	r := &router{
		Dispatcher: dispatch.New(dispatch.Options{Limits: s.fleet.Limits, Seed: s.fleet.Seed + uint64(number)<<32}),
		model:      dispatch.NewModel(s.placementOf(policy)),
	}
	for range s.fleet.Workers {
		s.join(r)
	}
	return r, nil
}

// join tells a router of the next worker.
func (s *simulation) join(r *router) {
	server := dispatch.NewServer("", nil, health.ProbeOptions{Disabled: true})
	r.SetState(s.time(), server, engine.State{Up: true, Info: &engine.Info{CapacityTokens: max(1, int(s.fleet.ToldCapacity*float64(s.fleet.Model.PoolTokens)))}})
	w := r.Assign(s.time(), server, []dispatch.Identity{{Model: r.model}})[0]
	r.workers = append(r.workers, w)
	if s.fleet.Events {
		r.FollowEvents(w)
		r.ResetEvents(w, s.sent == 0) // a late router gets no replay
	}
}

func (s *simulation) placementOf(policy policies.Policy) *dispatch.Placement {
	holding := s.fleet.Holding
	holding.MaxHold = s.fleet.MaxHold()
	return &dispatch.Placement{NewPolicy: func(record.Role) policies.Policy { return policy }, Holding: holding}
}

// act does for a router what package pool does for the live one.
func (s *simulation) act(r *router) {
	r.notices = r.TakeNotices(r.notices)
	for _, notice := range r.notices {
		if decided, ok := notice.(dispatch.Decided); ok {
			// Not at once, since an engine may be in the middle of its events.
			s.after(0, func() {
				// An earlier notice may already have led to this decision.
				if c := decided.Request.Owner.(*call); c.waits {
					c.waits, s.waiting = false, s.waiting-1
					s.follow(c, r.Decision(decided.Request))
				}
			})
		}
	}
	if at, due := r.NextTick(); due && !at.Equal(r.tickAt) {
		r.tickAt = at
		s.after(max(0, at.Sub(s.time())), func() {
			if r.tickAt.Equal(at) {
				r.tickAt = time.Time{} // another may be due at once
			}
			r.Tick(s.time())
			s.act(r)
		})
	}
}

// deal returns the router of the next request.
func (s *simulation) deal() *router {
	if s.fleet.InTurn || len(s.routers) == 1 {
		return s.routers[s.sent%len(s.routers)]
	}
	return s.routers[s.dealer.IntN(len(s.routers))]
}

func (s *simulation) poll(number int) {
	for id := range s.workers {
		s.gauges(id)
		r := s.routers[number]
		r.ReportLoad(s.time(), r.workers[id].Server, engine.LoadReport{ByRank: map[int]engine.Load{0: s.workers[id].report}})
	}
	s.after(pollInterval, func() { s.poll(number) })
}

func (s *simulation) restart() {
	fresh, err := s.newRouter(0)
	if err != nil {
		s.fail(err)
		return
	}
	old := s.routers[0]
	old.gone, s.routers[0] = true, fresh
	s.abandonLeases(old)
	if s.sharing() && !s.fleet.Restart.Cold {
		s.after(handoverDelay, func() { s.handOver(s.routers[1], fresh) })
	}
}

func (s *simulation) fail(err error) { s.err, s.stopped = err, true }
