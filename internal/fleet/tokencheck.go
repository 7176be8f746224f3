package fleet

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/tokenprobe"
)

const (
	tokenProbeInterval = 30 * time.Second
	tokenProbeTimeout  = 10 * time.Second

	// Where no probe differs, a worker is marked once this many of about the last
	// comparedWindow replies are miscounted, and cleared below the lower share.
	comparedWindow              = 400
	minMiscounts                = 3
	markingShare, clearingShare = 0.05, 0.01
)

// A difference is why a worker's token ids are not the router's. It is zero if they are.
type difference struct{ cause, fix string }

var (
	onSomeRequests = difference{"only some requests differ; text, chats and tools do not", "compare one such body's ids on the worker's /tokenize with those of warmpath tokenize"}
	onUnknownCause = difference{"token counts differ, and the worker's /tokenize does not tell why", "run warmpath doctor, and check --tokenizer-path and --chat-template"}
)

// A tokenCheck follows whether one worker's ids are the router's.
type tokenCheck struct {
	busy atomic.Bool
	// evidence is replaced when either side changes, so a late probe cannot touch its successor.
	evidence *tokenEvidence
	// The server's counts at the last tick.
	compared, miscounted uint64
	// marked is what workers have been told.
	marked  difference
	workers []*pool.Worker
}

type tokenEvidence struct {
	sides sides
	info  *engine.Info
	// Fading counts of replies.
	compared, miscounted float64
	oftenMiscounted      bool
	wantsProbe           bool
	nextProbe            time.Time
	probed               atomic.Pointer[probeResult]
}

type probeResult struct {
	difference
	// sawChats says that the worker encodes chats on /tokenize, which it does from 0.5.12.
	sawChats bool
	// failed says that the worker gave no answer, so it is asked again.
	failed bool
}

func (m *monitor) checkTokens(ctx context.Context, now time.Time, s *subject) {
	check, sides := &s.tokens, s.loader.sidesOf(s.member.url)
	if s.info.Withheld != nil {
		sides.theirs = sides.ours // it has not told its settings
	}
	compared, miscounted := check.takeCounts(&s.member.server.Replies)
	e := check.evidence
	if e == nil || e.isOutdated(sides, s.info) {
		e = &tokenEvidence{sides: sides, wantsProbe: sides.ours != sides.theirs}
	}
	check.evidence, e.info = e, s.info
	e.count(compared, miscounted)

	found := e.difference()
	due := (e.wantsProbe || e.isUnsettled()) && !now.Before(e.nextProbe)
	if due && s.up && sides.encoder != nil && sides.certainDifference() == (difference{}) && !check.busy.Load() {
		e.wantsProbe, e.nextProbe = false, now.Add(tokenProbeInterval)
		m.launch(ctx, &check.busy, tokenProbeTimeout, func(ctx context.Context) {
			// A probe that fails overturns no earlier one.
			if result, err := probeTokens(ctx, s.member.server.Engine, s.member.client(), sides.encoder); err == nil || e.probed.Load() == nil {
				e.probed.Store(&result)
			}
		})
	}
	m.mark(s, found)
}

func (c *tokenCheck) takeCounts(replies *pool.ReplyCounts) (compared, miscounted uint64) {
	miscounted, compared = replies.Miscounted.Load()-c.miscounted, replies.Compared.Load()-c.compared
	c.compared, c.miscounted = c.compared+compared, c.miscounted+miscounted
	return compared, miscounted
}

func (e *tokenEvidence) isOutdated(now sides, info *engine.Info) bool {
	restarted, _ := info.RestartedSince(e.info)
	return restarted || now != e.sides
}

func (e *tokenEvidence) count(compared, miscounted uint64) {
	e.wantsProbe = e.wantsProbe || miscounted > 0
	e.compared, e.miscounted = e.compared+float64(compared), e.miscounted+float64(miscounted)
	if e.compared > comparedWindow {
		e.compared, e.miscounted = comparedWindow, e.miscounted*comparedWindow/e.compared
	}
	switch {
	case e.miscounted >= max(minMiscounts, markingShare*e.compared):
		e.oftenMiscounted = true
	case e.miscounted < clearingShare*e.compared:
		e.oftenMiscounted = false
	}
}

func (e *tokenEvidence) isUnsettled() bool {
	probed := e.probed.Load()
	return probed != nil && (probed.cause != "" || probed.failed)
}

func (e *tokenEvidence) difference() difference {
	if e.sides.encoder == nil {
		return difference{}
	}
	probed := e.probed.Load()
	switch certain := e.sides.certainDifference(); {
	case certain.cause != "" || probed == nil:
		return certain
	case probed.cause != "":
		return probed.difference
	case !probed.sawChats && path.Base(e.sides.ours.Template) != path.Base(e.sides.theirs.Template):
		return difference{"the chat template differs: the worker names another than the pool's", tokenprobe.FixTemplate}
	case !e.oftenMiscounted:
		return difference{}
	case probed.sawChats:
		return onSomeRequests
	}
	return onUnknownCause
}

// certainDifference is one that the settings prove. Files may be equal under other names.
func (s sides) certainDifference() difference {
	switch {
	case s.ours.Traits != s.theirs.Traits:
		return difference{"the rendering of tools or chats differs: the worker has another SGLang release than most of its pool", "run one SGLang release on all of a model's workers"}
	case s.ours.TemplateKwargs != s.theirs.TemplateKwargs:
		return difference{"the default template kwargs differ from those of most of the pool", "start all of a model's workers with the same --default-chat-template-kwargs"}
	case s.ours.ToolCallParser != s.theirs.ToolCallParser:
		return difference{"the chat template differs: a tool call parser replaces it on only some of the pool", "start all of a model's workers with the same --tool-call-parser"}
	}
	return difference{}
}

// probeTokens stops at the first probe whose ids differ. It runs no inference.
func probeTokens(ctx context.Context, control engine.Control, client engine.Endpoint, encoder *prompt.Encoder) (probeResult, error) {
	var result probeResult
	for _, probe := range tokenprobe.All {
		body := tokenprobe.Body("", probe.Members)
		ours, err := encoder.Encode(probe.Route, body)
		if err != nil {
			continue // such requests are matched on bytes
		}
		theirs, err := control.TokenIDs(ctx, client, body)
		if errors.Is(err, engine.ErrNoTokenIDs) {
			continue
		} else if err != nil {
			return probeResult{failed: true}, err
		}
		result.sawChats = result.sawChats || probe.Route == prompt.Chat
		if detail := (tokenprobe.Encoded{IDs: theirs, Count: len(theirs)}).DifferenceFrom(ours); detail != "" {
			result.difference = difference{probe.Cause + " differs: for " + probe.Name + ", " + detail, probe.Fix}
			break
		}
	}
	return result, nil
}

// mark tells the member's workers and the log of a change.
func (m *monitor) mark(s *subject, found difference) {
	check, logger := &s.tokens, m.fleet.options.Logger
	switch {
	case found == check.marked && slices.Equal(check.workers, s.workers):
		return
	case found == check.marked:
	case found.cause == "":
		logger.Info("a worker's token ids are no longer known to differ from the router's", "worker", s.member.url)
	default:
		logger.Warn("a worker's token ids differ from the router's; its cache is estimated, and requests still follow it",
			"worker", s.member.url, "cause", found.cause, "fix", found.fix)
	}
	check.marked, check.workers = found, s.workers
	for _, worker := range s.workers {
		worker.SetRendersOtherwise(found.cause)
	}
}
