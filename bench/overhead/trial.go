package overhead

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/bench/harness"
)

// A measure gives one row of a table for each figure that its sampler notes.
type measure struct {
	name   string
	target float64
	// corpus is the shuffled sample if zero.
	corpus corpus
	fleet  fleet
	// cores is a list for taskset, or "" for all.
	cores string
	// maxRounds overrides a larger --rounds, unless it is zero.
	maxRounds int
	// fresh starts the routers anew for each round, as memory needs. It also frees
	// the sockets that they keep idle, of which a process may have only so many.
	fresh bool
	// withoutPeers measures only builds of warmpath.
	withoutPeers bool
	sample       sampler
}

type sampler func(context.Context, *trial) error

// A round is what the routers' turns share. The first turn fills it in.
type round struct {
	requests [][]request
	direct   []time.Duration
}

// A trial is one router's turn in a round.
type trial struct {
	writer
	model
	*round
	router    *harness.Process
	client    *fasthttp.Client
	workers   *mockWorkers
	workerURL string
	note      func(figure, unit string, value float64)
}

// start changes the router in place, and back again, since the harness knows nginx by its address.
func (m measure) start(ctx context.Context, router *harness.Router, urls []string) (*harness.Process, error) {
	usual := *router
	defer func() { *router = usual }()
	if m.cores != "" {
		router.Command = slices.Concat([]string{"taskset", "--cpu-list", m.cores}, usual.Command)
	}
	if m.fleet.paired {
		router.Arguments = func(e harness.Endpoints) ([]string, error) {
			args, err := usual.Arguments(e)
			args = append(args[:slices.Index(args, "--worker-urls")], "--pd-disaggregation")
			for i, url := range urls {
				args = append(args, "--"+m.fleet.role(i), url)
			}
			return args, err
		}
	}
	return router.Start(ctx, urls)
}

func (m measure) run(ctx context.Context, routers []*harness.Router, rounds int, served model) (rows []row, err error) {
	began := time.Now()
	workers := newMockWorkers(m.fleet, served.tokenizer)
	urls, stop, err := harness.ServeWorkers(ctx, workers.each())
	if err != nil {
		return nil, err
	}
	defer stop()
	client := &fasthttp.Client{MaxConnsPerHost: 8192, MaxIdleConnDuration: time.Minute}
	running := map[int]*harness.Process{}
	stopRouters := func() {
		for _, p := range running {
			p.Stop()
		}
		clear(running)
		client.CloseIdleConnections()
	}
	defer stopRouters()

	first := -1 // this round warms caches and connections
	if m.fresh {
		first = 0
	}
	for number := first; number < min(rounds, cmp.Or(m.maxRounds, rounds)); number++ {
		shared := new(round)
		for i, router := range routers {
			if router == harness.Nginx && (m.fleet.paired || m.withoutPeers) || router == harness.SGLangRouter && m.withoutPeers {
				continue
			}
			if running[i] == nil {
				p, err := m.start(ctx, router, urls)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", m.name, err)
				}
				running[i] = p
			}
			// The warm-up first touches the tables' pages, once in a router's life.
			if isProfiled(router) && (number == 0 || m.fresh) {
				running[i].Signal(startProfile)
			}
			t := &trial{newWriter(number).from(m.corpus), served, shared, running[i], client, workers, urls[0], func(figure, unit string, value float64) {
				if number >= 0 {
					rows = m.add(rows, figure, unit, len(routers), i, value)
				}
			}}
			// The first router is the one under test, and must have every route.
			if err := m.sample(ctx, t); err != nil && (i == 0 || !errors.Is(err, errNoRoute)) {
				return nil, fmt.Errorf("%s: %w", m.name, running[i].Explain(err))
			}
			if m.fresh {
				stopRouters()
			}
		}
	}
	harness.Logf("measured %s, in %.0f s", m.name, time.Since(began).Seconds())
	return rows, nil
}

// add puts a router's sample in the row of its figure.
func (m measure) add(rows []row, figure, unit string, routers, router int, value float64) []row {
	name := m.name + harness.Choose(figure == "", "", ": "+figure)
	at := slices.IndexFunc(rows, func(r row) bool { return r.Measure == name })
	if at < 0 {
		at, rows = len(rows), append(rows, row{Measure: name, Unit: unit, Samples: make([][]float64, routers), Target: m.target, WithoutPeers: m.withoutPeers})
	}
	rows[at].Samples[router] = append(rows[at].Samples[router], harness.Rounded(value))
	return rows
}

// timed returns the router's CPU time during some work, and the time that it took.
func (t *trial) timed(work func() error) (cpu, wall time.Duration, err error) {
	before, err := t.router.CPU()
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return 0, 0, err
	}
	wall = time.Since(start)
	after, err := t.router.CPU()
	return after - before, wall, err
}

// noteCPU notes the router's CPU for each unit of some work.
func (t *trial) noteCPU(figure string, units int, work func() error) error {
	cpu, _, err := t.timed(work)
	if err == nil {
		t.note(figure, "µs", float64(cpu.Microseconds())/float64(units))
	}
	return err
}
