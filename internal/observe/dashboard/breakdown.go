package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/roster"
)

// Each class, tenant and group has its last five minutes kept, in about 15 KB (at most 60).
const (
	sharePeriods   = 10
	stepsPerPeriod = int(30 * time.Second / step)
)

// A breakdown divides the traffic by one kind of name.
type breakdown struct{ *roster.Roster[*shareHistory] }

func newBreakdown(limit int) breakdown {
	return breakdown{roster.New(limit, func(string) *shareHistory { return new(shareHistory) })}
}

type shareHistory [sharePeriods]stamped[shareTally]

func (h *shareHistory) at(step int) *shareTally {
	period := step / stepsPerPeriod
	return h[period%sharePeriods].at(period)
}

type shareTally struct {
	outcomes
	prompt, output int64
	firstToken     durations
}

func (t *shareTally) observe(request *record.Request) {
	t.outcomes.observe(request)
	t.prompt += int64(max(0, request.Usage.PromptTokens))
	t.output += int64(max(0, request.Usage.OutputTokens))
}

// describeShare takes a history that may be nil.
func (t *Traffic) describeShare(name string, history *shareHistory, now time.Time) share {
	var sum shareTally
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; history != nil && i < len(history); i++ {
		if slot := &history[i]; slot.step > t.stepAt(now)/stepsPerPeriod-sharePeriods {
			sum.merge(&slot.tally.outcomes)
			sum.prompt, sum.output = sum.prompt+slot.tally.prompt, sum.output+slot.tally.output
			sum.firstToken.Merge(&slot.tally.firstToken.Histogram)
		}
	}
	return share{
		Name: name, Requests: sum.requests, Failed: sum.failed, Limited: sum.limited,
		PromptTokens: sum.prompt, CachedTokens: int64(sum.hits.reported.part), OutputTokens: sum.output,
		HitRate: sum.hits.rates(), FirstToken: sum.firstToken.percentiles(),
	}
}

func (s *share) isEmpty() bool { return s.Requests == 0 && s.FirstToken == nil }

func busiestFirst(a, b share) int {
	return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name))
}

func (t *Traffic) describeClasses(now time.Time, waiting record.ByClass[int]) []classShare {
	classes, histories := []classShare{}, t.classes.All()
	for i, name := range slices.Backward(record.ClassNames[:]) {
		if class := (classShare{t.describeShare(name, histories[name], now), waiting[i]}); !class.isEmpty() || class.Waiting > 0 {
			classes = append(classes, class)
		}
	}
	return classes
}

func (t *Traffic) describeTenants(now time.Time) []share {
	tenants := []share{}
	for name, history := range t.tenants.All() {
		if tenant := t.describeShare(name, history, now); !tenant.isEmpty() {
			tenants = append(tenants, tenant)
		}
	}
	slices.SortFunc(tenants, busiestFirst)
	return tenants
}

// describeGroups includes those that have workers and no traffic, as a canary at 0% has.
func (t *Traffic) describeGroups(now time.Time, workers []record.Worker) []groupShare {
	histories, sizes, healthy := t.groups.All(), map[string]int{}, map[string]int{}
	for i := range workers {
		w := &workers[i]
		sizes[w.Group]++
		if w.Status == record.WorkerHealthy {
			healthy[w.Group]++
		}
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(histories)), maps.Keys(sizes))
	slices.Sort(names)
	groups := []groupShare{}
	for _, name := range slices.Compact(names) {
		group := groupShare{t.describeShare(name, histories[name], now), sizes[name], healthy[name]}
		if name != "" && (!group.isEmpty() || group.Workers > 0) {
			groups = append(groups, group)
		}
	}
	slices.SortFunc(groups, func(a, b groupShare) int { return busiestFirst(a.share, b.share) })
	return groups
}
