package holding

import (
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// The parts of the suite.
const (
	closedPart   = "closed"   // closed loops
	steadyPart   = "steady"   // goodput with limits
	burstsPart   = "bursts"   // the same in bursts
	baselinePart = "baseline" // goodput with holding off, which sets the rates of the next two
	refusingPart = "refusing"
	harmPart     = "harm"
	replicasPart = "replicas"
)

// The roles in a part.
const (
	ours        = "ours"
	replicas    = "replicas"
	off         = "off"
	rival       = "rival"
	rivalLPM    = "rival on lpm"
	thunderRole = "thunder"
	stickyRole  = "sticky"
)

const (
	conv         = harness.Conversation
	realSessions = "real"

	overloadPercent = 200
	replicaClients  = 128
)

var (
	partNames  = []string{closedPart, steadyPart, burstsPart, baselinePart, refusingPart, harmPart, replicasPart}
	modelNames = []string{enginemodel.DefaultName, enginemodel.FastName}

	closedLoops = map[string][]int{"swe": {64, 128, 256}, "rollout": {512}, "slowtools": {128}, "batch": {2048}, realSessions: {24, 40, 64, 128}}
	burstNames  = []string{conv, "rag", "summarize"}
	refuseNames = []string{conv, "rag", "agents"}
	harmLoads   = []int{50, 80}
)

// An openLoop is a workload that is played at a rate.
type openLoop struct {
	name string
	// guess is near its goodput on the default model.
	guess float64
	// length multiplies its requests, where the usual run ends before the load has built up.
	length int
	// rival is the likely best. The workloads that have one are the steady ones.
	rival contender
}

var openLoops = []openLoop{
	{conv, 4.4, 1, lmetric},
	{"mixed", 17, 1, threshold(0.3, 32)},
	{"summarize", 9.3, 1, threshold(0.5, 8)},
	{"docqa", 24, 2, llmd},
	{"tenants", 26, 1, threshold(0.3, 8)},
	{"rag", 28, 1, threshold(0.5, 8)},
	{"chat", 55, 1, threshold(0.3, 16)},
	{"sys8k", 23, 1, threshold(0.5, 8)},
	{"agents", 10, 2, threshold(0.1, 16)},
	{"coder", 9, 2, threshold(0.5, 16)},
	{"groups", 8, 1, llmd},
	{"unique", 29, 1, lmetric},
	{"hot", 64, 1, threshold(0.5, 8)},
	{"reason", 3.2, 1, lmetric},
	{name: "sys1k", guess: 30, length: 1},
	{name: "fewshot", guess: 380, length: 1},
	{name: "swe", guess: 3.5, length: 1},
	{name: "slowtools", guess: 2.3, length: 1},
	{name: "rollout", guess: 5.5, length: 1},
	{name: "batch", guess: 14, length: 1},
}

func openLoopNames() (names []string) {
	for _, w := range openLoops {
		names = append(names, w.name)
	}
	return names
}

func (w *openLoop) steady() bool { return w.rival.name != "" }

// A trial is the search for one row.
type trial struct {
	key
	workload harness.Workload
	open     openLoop
	// The best of the contenders is then tried against its own variants, if there are any.
	contenders []contender
	variants   func(best contender) []contender
}

func (t *trial) side() string {
	return harness.Choose(t.Role == ours || t.Role == replicas, ourSide, rivalsSide)
}

// atLoad reports whether the trial's rate is a share of the baseline's goodput.
func (t *trial) atLoad() bool { return t.Part == harmPart || t.Part == refusingPart }

func (k key) baseline() key {
	return key{Part: baselinePart, Model: k.Model, Workload: k.Workload, Role: off}
}

// scale is how many times the default model's pool a model has. Closed loops have
// that many times the clients, so that they outgrow the cache just as far.
func scale(model string) int {
	m, _ := enginemodel.Named(model)
	return m.PoolTokens / enginemodel.DefaultModel().PoolTokens
}

func trialsOf(model string, w harness.Workload) (trials []trial) {
	var open openLoop
	if i := slices.Index(openLoopNames(), w.Name); i >= 0 {
		open = openLoops[i]
	}
	add := func(part string, level int, role string, contenders ...contender) *trial {
		trials = append(trials, trial{key: key{part, model, w.Name, level, role}, workload: w, open: open, contenders: contenders})
		return &trials[len(trials)-1]
	}

	for _, clients := range closedLoops[w.Name] {
		add(closedPart, clients, ours, defaults)
		add(closedPart, clients, off, holdingOff)
		if w.Name == realSessions {
			add(closedPart, clients, thunderRole, thunder(1.15), thunder(1))
			add(closedPart, clients, stickyRole, sticky)
			continue
		}
		all := clients * scale(model)
		add(closedPart, clients, rival, llmd, sticky, threshold(0.3, 32)).variants = func(best contender) []contender { return best.caps(all/2, all/4) }
		add(closedPart, clients, rivalLPM, holdingOff.onLPM(), llmd.onLPM(), sticky.onLPM())
	}
	if w.Name == "swe" {
		add(replicasPart, replicaClients, replicas, defaults.replicated())
	}
	if w.Name == realSessions {
		return trials
	}

	told := defaults.told(w.Limits)
	goodput := func(part string) {
		add(part, 0, ours, told)
		rivals := []contender{open.rival}
		for _, other := range []contender{lmetric, llmd, threshold(0.5, 8), threshold(0.3, 32), dynamo(4)} {
			if other.name != open.rival.name {
				rivals = append(rivals, other)
			}
		}
		add(part, 0, rival, rivals...).variants = func(best contender) []contender { return append(best.caps(128, 256, 512), best.onLPM()) }
	}
	if open.steady() {
		goodput(steadyPart)
	}
	if slices.Contains(burstNames, w.Name) {
		goodput(burstsPart)
	}
	if w.Name == conv {
		add(replicasPart, 0, replicas, told.replicated())
	}
	add(baselinePart, 0, off, holdingOff)
	if slices.Contains(refuseNames, w.Name) {
		add(refusingPart, overloadPercent, ours, told.refusing())
	}
	for _, percent := range harmLoads {
		add(harmPart, percent, ours, defaults)
		add(harmPart, percent, off, holdingOff)
	}
	return trials
}
