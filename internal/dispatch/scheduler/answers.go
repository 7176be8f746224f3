package scheduler

import "github.com/warmpath/warmpath/internal/index"

const (
	// The means of answers' length and duration span about this many.
	meanAnswers = 256

	// Until an answer has been seen, this is the guess at its length. At zero,
	// a first burst of equal prompts would look free on the worker that has one.
	// Scenario: TestAFirstBurstOfEqualPromptsIsSpread.
	initialOutputTokens = 256

	// One absurd count from a worker must not swamp the mean.
	maxOutputTokens = 1 << 20

	// A running answer is taken to be at most this many times the mean. More than
	// one, because long answers are running for longer. Scenario: running_output.txtar.
	maxRunningAnswers = 3

	// Whether answers are reused is judged on about this many reports. Scenario: answers.txtar.
	reuseReports = 16

	// A report says nothing about an answer shorter than this: the engine
	// rounds to pages, and the index to blocks. Scenario: answers_short.txtar.
	minAnswerTokens = index.BlockTokens
)

// answers holds statistics of the pool's recent answers.
type answers struct {
	outputTokens  mean
	decodeSeconds mean

	// reused is the share of quoted answers that workers still found in their
	// cache. It depends on the model's template: those that drop the reasoning
	// quote other tokens than were generated.
	reused mean
}

func newAnswers() answers {
	return answers{
		outputTokens:  mean{span: meanAnswers, value: initialOutputTokens},
		decodeSeconds: mean{span: meanAnswers},
		reused:        mean{span: reuseReports, value: 1},
	}
}

func (a *answers) areReused() bool { return a.reused.value >= 0.5 }

// compare learns from a worker's report whether it found a quoted answer.
func (a *answers) compare(l *Lease, report Outcome) {
	if l.match.AnswerTokens < minAnswerTokens || report.PromptTokens <= 0 {
		return
	}
	switch beyondPrompt := float64(l.scaledCachedTokens(report) - l.match.PromptTokens); {
	case beyondPrompt < -minAnswerTokens:
		// The earlier prompt was gone too, so this was eviction. Scenario: answers_evicted.txtar.
	case beyondPrompt < float64(l.match.AnswerTokens)/2:
		a.reused.add(0)
	default:
		a.reused.add(1)
	}
}

// generated estimates the output of running requests from the seconds that
// they have decoded in all. It is capped, or a stalled stream would evict
// the whole cache from the index.
func (a *answers) generated(requests int, seconds float64) int {
	if a.decodeSeconds.value <= 0 {
		return 0
	}
	return int(a.outputTokens.value * min(maxRunningAnswers*float64(requests), seconds/a.decodeSeconds.value))
}

// mean is a plain mean of its first span samples, then an exponential one. The
// first sample replaces whatever value it started with.
type mean struct {
	span  int
	count int
	value float64
}

func (m *mean) add(sample float64) {
	m.count = min(m.count+1, m.span)
	m.value += (sample - m.value) / float64(m.count)
}
