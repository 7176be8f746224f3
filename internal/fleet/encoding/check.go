package encoding

import (
	"context"
	"errors"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	checkInterval      = 250 * time.Millisecond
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

// sides is how the router and one worker encode prompts. It is zero while the router has no settled way.
type sides struct {
	encoder      *prompt.Encoder
	ours, theirs Encoding
	engineName   string
}

// A tokenCheck follows whether one worker's ids are the router's.
type tokenCheck struct {
	probing atomic.Bool
	// evidence is replaced when either side changes, so a late probe cannot touch its successor.
	evidence *tokenEvidence
	// replies is the server's counts at the last check.
	replies dispatch.ReplyCounts
	// marked is what the pool has been told.
	marked difference
}

type tokenEvidence struct {
	sides       sides
	incarnation int
	// Fading counts of replies.
	compared, miscounted float64
	oftenMiscounted      bool
	wantsProbe           bool
	nextProbe            time.Time
	probed               atomic.Pointer[probeResult]
}

type probeResult struct {
	difference
	// sawChats says that the worker encodes chats on /tokenize, which older releases do not.
	sawChats bool
	// failed says that the worker gave no answer, so it is asked again.
	failed bool
}

func (l *Loader) checkUntil(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	for wait.Sleep(ctx, checkInterval) == nil {
		l.checkAll(ctx, time.Now(), &probes)
	}
}

func (l *Loader) checkAll(ctx context.Context, now time.Time, probes *sync.WaitGroup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) {
		for _, v := range l.voters {
			v.check.update(l.sidesOf(v), v.state.Incarnation, d.Replies(v.server.Server))
		}
	})
	for _, v := range l.voters {
		check, e := &v.check, v.check.evidence
		l.mark(v, e.difference())
		if !v.state.Up || !e.isProbeDue(now) || check.probing.Swap(true) {
			continue
		}
		e.wantsProbe, e.nextProbe = false, now.Add(tokenProbeInterval)
		probes.Go(func() {
			defer check.probing.Store(false)
			// A probe that fails overturns no earlier one.
			if result, err := probeTokens(ctx, v.server, e.sides.encoder); err == nil || e.probed.Load() == nil {
				e.probed.Store(&result)
			}
		})
	}
}

func (l *Loader) sidesOf(v *voter) sides {
	switch {
	case l.encoder == nil || l.inForce != l.wanted:
		return sides{}
	case v.state.Info.Withheld != nil: // it has not told its settings
		return sides{encoder: l.encoder, ours: l.inForce, theirs: l.inForce}
	}
	return sides{l.encoder, l.inForce, v.choice, v.server.Engine.Names().Engine}
}

func (c *tokenCheck) update(now sides, incarnation int, replies dispatch.ReplyCounts) {
	if e := c.evidence; e == nil || e.sides != now || e.incarnation != incarnation {
		c.evidence = &tokenEvidence{sides: now, incarnation: incarnation, wantsProbe: now.ours != now.theirs}
	}
	c.evidence.count(replies.Compared-c.replies.Compared, replies.Miscounted-c.replies.Miscounted)
	c.replies = replies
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

func (e *tokenEvidence) isProbeDue(now time.Time) bool {
	probed := e.probed.Load()
	unsettled := probed != nil && (probed.cause != "" || probed.failed)
	return (e.wantsProbe || unsettled) && !now.Before(e.nextProbe) && e.sides.encoder != nil && e.sides.certainDifference() == (difference{})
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
		return difference{"the chat template differs: the worker names another than the pool's", fixTemplate}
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
	case s.ours.Traits.VLLM != s.theirs.Traits.VLLM:
		return difference{"the rendering of chats differs: the worker runs " + s.engineName + ", and most of its pool another engine", "give each engine's workers a model name or a group of their own"}
	case s.ours.Traits.Multimodal != s.theirs.Traits.Multimodal:
		return difference{"the rendering of chats may differ: only some of the pool's workers read media", "start all of a model's workers with the same --enable-multimodal"}
	case s.ours.Traits != s.theirs.Traits:
		return difference{"the rendering of tools or chats differs: the worker has another " + s.engineName + " release than most of its pool", "run one " + s.engineName + " release on all of a model's workers"}
	case s.ours.TemplateKwargs != s.theirs.TemplateKwargs:
		return difference{"the default template kwargs differ from those of most of the pool", "start all of a model's workers with the same --default-chat-template-kwargs"}
	case s.ours.ToolCallParser != s.theirs.ToolCallParser:
		return difference{"the chat template differs: a tool call parser replaces it on only some of the pool", "start all of a model's workers with the same --tool-call-parser"}
	}
	return difference{}
}

// probeTokens stops at the first probe whose ids differ. It runs no inference.
func probeTokens(ctx context.Context, server *pool.Server, encoder *prompt.Encoder) (probeResult, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenProbeTimeout)
	defer cancel()
	var result probeResult
	for _, probe := range allProbes {
		body := ProbeBody("", probe.Members)
		ours, err := encoder.Encode(probe.Route, body)
		if err != nil {
			continue // such requests are matched on bytes
		}
		theirs, err := server.Engine.TokenIDs(ctx, server.Endpoint(), body)
		if errors.Is(err, engine.ErrNoTokenIDs) {
			continue
		} else if err != nil {
			return probeResult{failed: true}, err
		}
		result.sawChats = result.sawChats || probe.Route == prompt.Chat
		if detail := (Encoded{IDs: theirs, Count: len(theirs)}).DifferenceFrom(ours); detail != "" {
			result.difference = difference{probe.Cause + " differs: for " + probe.Name + ", " + detail, probe.Fix}
			break
		}
	}
	return result, nil
}

// mark tells the pool and the log of a change.
func (l *Loader) mark(v *voter, found difference) {
	switch {
	case found == v.check.marked:
		return
	case found.cause == "":
		l.logger.Info("a worker's token ids are no longer known to differ from the router's", "worker", v.server.URL)
	default:
		l.logger.Warn("a worker's token ids differ from the router's; its cache is estimated, and requests still follow it",
			"worker", v.server.URL, "cause", found.cause, "fix", found.fix)
	}
	v.check.marked = found
	l.tellPool(v, found.cause)
}

func (l *Loader) tellPool(v *voter, cause string) {
	l.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.SetTokensDiffer(v.server.Server, cause) })
}
