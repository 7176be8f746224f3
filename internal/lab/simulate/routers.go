package simulate

import (
	"math/rand/v2"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

const pollInterval = 250 * time.Millisecond

type router struct {
	*scheduler.Scheduler
	gone bool // replaced by a restart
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
	r := &router{Scheduler: scheduler.New(scheduler.Options{Policy: policy, Seed: s.fleet.Seed + uint64(number)<<32})}
	capacityTokens := max(1, int(s.fleet.ToldCapacity*float64(s.fleet.Model.PoolTokens)))
	for id := range scheduler.WorkerID(s.fleet.Workers) {
		r.Join(epoch.Add(s.now), id, capacityTokens)
		if s.fleet.Events {
			r.FollowEvents(id, true)
			r.ResetEvents(id, s.sent == 0) // a late router gets no replay
		}
	}
	return r, nil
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
		s.routers[number].ReportLoad(epoch.Add(s.now), s.workers[id].id, s.workers[id].report)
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
