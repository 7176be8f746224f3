package contest

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// tunedPeers has the best settings that are known, for each workload. Where it has none, candidates has several.
var tunedPeers = []*contender{
	{"sglang_router tuned", harness.SGLangRouter, map[string]string{
		"":           treeSettings(poolCharacters, 12, 0.7),
		conversation: treeSettings(poolCharacters, 16, 0.5),
		bursts:       treeSettings(poolCharacters, 16, 0.5),
		swe:          sticky,
	}},
	{"smg tuned", harness.SMG, map[string]string{
		conversation: leastOfTwo,
		bursts:       leastOfTwo,
		agents:       "--policy cache_aware " + treeSettings(workers*poolCharacters, 4, 0.3),
		rag:          "--cache-threshold 0.15", // the shared system prompt must count as a match
		swe:          sticky,
	}},
	{"vllm-router tuned", harness.VLLMRouter, map[string]string{
		"":  "--policy kv_aware",
		rag: treeSettings(poolCharacters, 14, 0.7),
	}},
	{"dynamo tuned", harness.Dynamo, map[string]string{
		"": "--router-prefill-load-scale 4",
	}},
}

// candidates are tried on the tuning seed before a peer meets a workload. Without a trial, the first counts.
var candidates = map[*harness.Router]map[string][]string{
	harness.SMG: {priority: {smgPriority(8), smgPriority(4)}},
	harness.VLLMRouter: {
		swe:      {agentPrograms(14), agentPrograms(8), agentPrograms(20)},
		priority: {jobPrograms(2), jobPrograms(1)},
	},
	harness.Dynamo: {
		swe: {
			// It counts a shared system prompt once for each agent, so it does well to be told of a larger pool.
			thunderAgent + fullPool + " --scheduler-interval-seconds <1s> --pool-tokens 353000",
			thunderAgent + fullPool + " --scheduler-interval-seconds <1s>",
			thunderAgent + " --scheduler-interval-seconds <1s>",
		},
		// The first has room for about two of the job's requests on each worker.
		priority: {thunderAgent + fullPool + " --scheduler-interval-seconds <0.2s> --pool-tokens 16000", "--router-queue-threshold 0.1"},
	},
}

const (
	// poolCharacters is about as much text as one worker's cache holds.
	poolCharacters = 1_500_000

	sticky       = "--policy manual --assignment-mode min_group"
	leastOfTwo   = "--policy power_of_two --power-of-two-load-metric least_requests"
	thunderAgent = "--thunderagent --resume-timeout-seconds <1800s> --acting-decay-tau-seconds <1s>"
	fullPool     = " --pause-threshold 1 --pause-target 0.95 --resume-hysteresis 0.05"

	// tuningPart is after the workload's name in the runs that choose among candidates.
	tuningPart = ", tuning"
)

func treeSettings(characters, requests int, share float64) string {
	return fmt.Sprintf("--max-tree-size %d --eviction-interval-secs 1 --balance-abs-threshold %d --balance-rel-threshold 1.1 --cache-threshold %g",
		characters, requests, share)
}

// smgPriority lets that many of the job's requests be open at once.
func smgPriority(slots int) string {
	return leastOfTwo + " --priority-scheduler-enabled --priority-scheduler-default-max-class interactive " +
		fmt.Sprintf("--priority-scheduler-config bench/contest/smg-%d-bulk.yaml", slots)
}

// programScheduling is vllm-router's admission of sessions.
func programScheduling(poolTokens int, fields string) string {
	return fmt.Sprintf(`--enable-program-scheduling --program-scheduling-config-json {"program_scheduling_enable_key":"auto","global_queue":true,`+
		`"binding_strategy":"least_program_count","token_capacity_per_dp_rank":%d,%s}`, poolTokens, fields)
}

// simulatedPrograms tells it the engine model's costs, with prefill's times a factor, and lets it hold a request for as long as Dynamo does.
func simulatedPrograms(factor float64, fields string) string {
	m := enginemodel.DefaultModel()
	return programScheduling(m.PoolTokens, fields+fmt.Sprintf(`,"force_resume_timeout_seconds":<1800s>,"queue_timeout_seconds":<3600s>,`+
		`"paused_retention_ttl_seconds":<1800s>,"shared_prefix_freshness_warmup_seconds":<100s>,`+
		`"prefill_cost_model":{"intercept_seconds":<%.3gs>,"linear_seconds_per_1k_tokens":<%.3gs>,"quadratic_seconds_per_1k_tokens_squared":<%.3gs>,"decode_throughput_alpha":0},`+
		`"decode_throughput_model":{"fixed_step_seconds":<%.3gs>,"batch_step_seconds_per_request":<%.3gs>,"context_step_seconds_per_token":<%.3gs>}`,
		m.PrefillFloorNanos/1e9, factor*m.PrefillTokenNanos/1e6, factor*m.PrefillContextNanos/2e3, m.DecodeStepNanos/1e9, m.DecodeRequestNanos/1e9, m.DecodeContextNanos/1e9))
}

// agentPrograms keeps room for an agent to grow for that many turns. It keeps an agent's place through a tool
// call only for about as long as a miss would cost, so it does far better if told that prefill is ten times dearer.
func agentPrograms(turns int) string {
	return simulatedPrograms(10, `"metrics_interval_seconds":<1s>,"decode_buffer_tokens":300,"max_acting_ttl_seconds":<20s>,"stats_window_size":20,`+
		`"max_segment_rounds":`+strconv.Itoa(turns))
}

// jobPrograms lets that many of the job's requests be open on each worker.
func jobPrograms(each int) string {
	return treeSettings(poolCharacters, 4, 0.7) + " " + simulatedPrograms(1, `"metrics_interval_seconds":<0.2s>,"max_active_programs_per_target":`+strconv.Itoa(each))
}

// racePeers are told the size of a pool and, if they can use it, how many agents fit and a CPU's pace.
func racePeers(poolTokens int) []*contender {
	const thunder = thunderAgent + fullPool + " --scheduler-interval-seconds 0.1"
	peer := func(router *harness.Router, settings string) *contender {
		return &contender{router.Name + " tuned", router, map[string]string{"": settings}}
	}
	return []*contender{
		peer(harness.VLLMRouter, programScheduling(poolTokens, `"decode_buffer_tokens":2,"max_active_programs_per_target":3,"max_acting_ttl_seconds":1,`+
			`"metrics_interval_seconds":0.2,"stats_window_size":1,"prefill_cost_model":{"intercept_seconds":0.3,"linear_seconds_per_1k_tokens":8}`)),
		peer(harness.Dynamo, thunder),
		// It adds 100 tokens to each of the three agents that fit.
		{"dynamo tuned, larger pool", harness.Dynamo, map[string]string{"": fmt.Sprintf("%s --pool-tokens %d", thunder, poolTokens+300)}},
		peer(harness.SGLangRouter, sticky),
		peer(harness.SMG, sticky),
	}
}

// trials are the runs that choose a peer's settings for a workload.
func trials(peer *contender, w *workload) (jobs []job) {
	for i, settings := range candidates[peer.router][w.name] {
		c := &contender{fmt.Sprintf("%s, candidate %d", peer.name, i+1), peer.router, map[string]string{"": settings}}
		jobs = append(jobs, job{workload: w, contender: c, seed: harness.TuningSeed, part: tuningPart})
	}
	return jobs
}

// settled gives a tuned peer the settings that did best in its trials.
func (s *suite) settled(j job) job {
	tried := trials(j.contender, j.workload)
	if !slices.Contains(tunedPeers, j.contender) || len(tried) == 0 {
		return j
	}
	best := slices.MaxFunc(tried, func(a, b job) int { return slices.Compare(s.score(a), s.score(b)) })
	j.contender = &contender{j.contender.name, j.contender.router, best.contender.flags}
	return j
}

// score is the answers a second of a closed loop. Beside a job, the chats come first until 90% are within their limits.
func (s *suite) score(trial job) []float64 {
	// A trial that was not made gives NaN, which compares as the least.
	mean := func(part string, of measure) float64 {
		return s.series(trial.contender.name, trial.name+tuningPart+part).mean(of)
	}
	if trial.name == priority {
		return []float64{min(0.9, mean("", withinLimits)), mean(jobPart, answers)}
	}
	return []float64{mean("", answers)}
}

func (s *suite) printTrials(page *harness.Page) {
	if !s.has(swe+tuningPart) && !s.has(priority+tuningPart) {
		return
	}
	page.Section("Candidates for the peers' settings, on another seed")
	page.Table("Workload", "Settings", "Answers/s of the agents or the job", "Within limits", "Kept up")
	for _, run := range s.Runs {
		own := series{run}
		if run.Workload == priority+tuningPart {
			own = s.series(run.Name, run.Workload+jobPart)
		} else if run.Workload != swe+tuningPart {
			continue
		}
		_, keptUp := own.verdicts()
		page.Row(run.Workload, run.Name, ratio(own.mean(answers)), percent(float64(run.WithinLimits)), keptUp)
	}
}
