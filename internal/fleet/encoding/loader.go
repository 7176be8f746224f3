package encoding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/hub"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const (
	loadTimeout    = 5 * time.Minute
	firstLoadRetry = 5 * time.Second
	lastLoadRetry  = 10 * time.Minute
)

// Options overrides what the workers name.
type Options struct {
	Path         string
	ChatTemplate string
	CacheBytes   int64

	loaded *loadedTokenizer // by Check
}

// Check catches the mistakes that no retry would cure. To find them in a
// tokenizer on this machine it must load it, and then keeps it for the loader.
func (o *Options) Check() error {
	if o.ChatTemplate != "" {
		if _, err := chattemplate.Load(o.ChatTemplate); err != nil {
			return fmt.Errorf("--chat-template: %w; give the Jinja file that the workers use, or leave the flag out", err)
		}
	}
	if o.Path == "" {
		return nil
	}
	dir, err := hub.FindLocal(o.Path)
	if err != nil && !filepath.IsAbs(o.Path) && !strings.HasPrefix(o.Path, ".") {
		return nil // a model's name, which the hub may serve later
	}
	if err != nil {
		return fmt.Errorf("--tokenizer-path: %w", err)
	}
	loaded, err := tokenizer.Load(dir, tokenizer.Options{CacheBytes: o.CacheBytes})
	if err != nil {
		return fmt.Errorf("--tokenizer-path: %w; give a folder with an intact BPE tokenizer, or leave the flag out", err)
	}
	o.loaded = &loadedTokenizer{name: o.Path, dir: dir, Tokenizer: loaded}
	return nil
}

// State says how prompts are matched.
type State struct {
	// Status is "loading" or "bytes" while prompts are matched on bytes, and
	// "ready" once they are matched on tokens.
	Status string `json:"status"`
	Name   string `json:"name,omitempty"`
	// Reason says why prompts, or only chats, are matched on bytes.
	Reason string `json:"reason,omitempty"`
}

// Ready reports whether a tokenizer is in use.
func (s State) Ready() bool { return s.Status == "ready" }

// A Loader keeps the reader of one model, or of one group of its workers, encoding as most of its workers do. Its lock is taken before the pool's.
type Loader struct {
	options Options
	pool    *pool.Pool
	reader  *prompt.Reader
	logger  *slog.Logger
	changed wait.Signal

	mu sync.Mutex
	// voters has the model's servers that have answered, by URL.
	voters map[string]*voter
	// warnedOfVersion is set once a worker's version has failed to parse.
	warnedOfVersion bool
	wanted          Encoding
	// abandon ends the load of an encoding that is no longer wanted.
	abandon context.CancelFunc
	state   State
	// encoder is the reader's, if it has one, and was made for inForce.
	encoder *prompt.Encoder
	inForce Encoding
	// awaitedUntil is when a router that is starting stops waiting for the wanted encoding.
	awaitedUntil time.Time
	// A change of rendering alone keeps the tokenizer and its cache.
	loaded *loadedTokenizer

	loggedReason string
}

type loadedTokenizer struct {
	name, revision, dir string
	forVLLM             bool
	*tokenizer.Tokenizer
}

// NewLoader returns a loader with no votes. It starts nothing.
func NewLoader(options Options, p *pool.Pool, reader *prompt.Reader, logger *slog.Logger) *Loader {
	return &Loader{
		options: options, pool: p, reader: reader, logger: logger,
		changed: wait.NewSignal(),
		voters:  make(map[string]*voter),
		abandon: func() {},
		loaded:  options.loaded,
		state:   State{Status: "loading", Name: options.Path},
	}
}

// Inherit starts a new loader with another's encoder, so that prompts keep their match while its own votes come in.
func (l *Loader) Inherit(from *Loader) {
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.encoder != nil {
		l.state, l.encoder, l.inForce, l.wanted, l.loaded = from.state, from.encoder, from.inForce, from.inForce, from.loaded
		l.reader.SetEncoder(l.encoder)
	}
}

// State says how prompts are matched now.
func (l *Loader) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// A voter is a server, and the encoding that it names.
type voter struct {
	server *pool.Server
	state  engine.State
	choice Encoding
	check  tokenCheck
}

// Vote takes the latest state of one of the model's servers, which must have answered.
func (l *Loader) Vote(server *pool.Server, state engine.State) {
	info := state.Info
	choice := Of(info, l.options)
	l.mu.Lock()
	defer l.mu.Unlock()
	if info.AssumedVersion != "" && !l.warnedOfVersion {
		l.warnedOfVersion = true
		l.logger.Warn("a worker's "+server.Engine.Names().Engine+" version is not a release number, so it is taken for the newest",
			"worker", server.URL, "version", fmt.Sprintf("%.40s", info.Version), "assumed", info.AssumedVersion)
	}
	v, known := l.voters[server.URL]
	first := len(l.voters) == 0
	if !known {
		v = &voter{server: server}
		// Its replies so far may be from its time with another model.
		l.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { v.check.replies = d.Replies(server.Server) })
		l.voters[server.URL] = v
	}
	v.state = state
	if !known || v.choice != choice {
		v.choice = choice
		l.recount(first)
	}
}

// Withdraw forgets a server that has left the model.
func (l *Loader) Withdraw(server *pool.Server) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v := l.voters[server.URL]; v != nil && v.check.marked != (difference{}) {
		l.tellPool(v, "")
	}
	delete(l.voters, server.URL)
	l.recount(false)
}

func (l *Loader) recount(first bool) {
	if winner := l.tally(); first || winner != l.wanted {
		l.wanted, l.awaitedUntil = winner, time.Now().Add(StartupTimeout)
		l.abandon()
		l.changed.Send()
	}
}

// tally returns the commonest encoding, of those that name a tokenizer if any does. A tie
// keeps the current one, since a change costs every prompt its match.
func (l *Loader) tally() Encoding {
	counts := make(map[Encoding]int)
	for _, v := range l.voters {
		if counts[v.choice]++; v.choice.Tokenizer != "" {
			counts[v.choice] += len(l.voters)
		}
	}
	winner := l.wanted
	for _, workerURL := range slices.Sorted(maps.Keys(l.voters)) {
		if choice := l.voters[workerURL].choice; counts[choice] > counts[winner] {
			winner = choice
		}
	}
	return winner
}

// Run loads tokenizers and checks the workers' ids until ctx ends.
func (l *Loader) Run(ctx context.Context) {
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { l.checkUntil(ctx) })

	if !l.State().Ready() {
		l.logger.Info("matching prompts on bytes until a tokenizer has loaded")
	}
	retry, backoff := time.NewTimer(0), firstLoadRetry
	retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
			retry.Stop()
			backoff = firstLoadRetry
		case <-retry.C:
			backoff = min(2*backoff, lastLoadRetry)
		}
		if !l.loadWanted(ctx) {
			retry.Reset(backoff)
		}
	}
}

// loadWanted reports whether there is nothing left to try again.
func (l *Loader) loadWanted(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	l.mu.Lock()
	wanted := l.wanted
	l.abandon = cancel
	l.mu.Unlock()

	l.reader.SetTraits(wanted.Traits)
	encoder, err := l.load(ctx, wanted)
	if errors.Is(ctx.Err(), context.Canceled) {
		return true
	}
	l.reader.SetEncoder(encoder)
	state := State{Status: "ready", Name: wanted.Tokenizer}
	switch {
	case err != nil:
		state.Status, state.Reason = "bytes", err.Error()
		l.warnOnce("no tokenizer, so prompts are matched on bytes", state)
	case encoder.ChatError() != nil:
		state.Reason = encoder.ChatError().Error()
		l.warnOnce("no chat template, so chats are matched on bytes", state)
	default:
		l.loggedReason = ""
		l.logger.Info("matching prompts on tokens", "tokenizer", wanted.Tokenizer, "renders_as", l.versionOf(wanted))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state, l.encoder, l.inForce = state, encoder, wanted
	if wanted == l.wanted {
		l.awaitedUntil = time.Time{}
	}
	return err == nil
}

// versionOf returns the engine and release of some worker that has this encoding.
func (l *Loader) versionOf(e Encoding) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, v := range l.voters {
		if v.choice == e {
			return v.server.Engine.Names().Engine + " " + cmp.Or(v.state.Info.AssumedVersion, v.state.Info.Version)
		}
	}
	return ""
}

// warnOnce leaves the advice to the reason, which knows what would help.
func (l *Loader) warnOnce(message string, state State) {
	if state.Reason != l.loggedReason {
		l.loggedReason = state.Reason
		l.logger.Warn(message, "tokenizer", state.Name, "error", state.Reason)
	}
}

// load gives up when ctx ends, even on a file read that never returns.
func (l *Loader) load(ctx context.Context, wanted Encoding) (*prompt.Encoder, error) {
	if wanted.Tokenizer == "" {
		return nil, errors.New("no worker names its tokenizer; name it with --tokenizer-path")
	}
	type result struct {
		loaded  *loadedTokenizer
		encoder *prompt.Encoder
		err     error
	}
	l.mu.Lock()
	done, earlier := make(chan result, 1), l.loaded
	l.mu.Unlock()
	go func(r result) {
		if r.loaded == nil || r.loaded.name != wanted.Tokenizer || r.loaded.revision != wanted.Revision || r.loaded.forVLLM != wanted.Traits.VLLM {
			r.loaded, r.err = l.loadTokenizer(ctx, wanted)
		}
		if r.err == nil {
			r.encoder, r.err = prompt.NewEncoder(r.loaded.Tokenizer, r.loaded.dir, wanted.rendering())
		}
		done <- r
	}(result{loaded: earlier})
	select {
	case r := <-done:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loaded = r.loaded
		return r.encoder, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("not loaded after %v; check the network or the disk that it is on", loadTimeout)
	}
}

func (l *Loader) loadTokenizer(ctx context.Context, wanted Encoding) (*loadedTokenizer, error) {
	dir, err := l.find(ctx, wanted)
	if err != nil {
		return nil, err
	}
	loaded, err := tokenizer.Load(dir, tokenizer.Options{CacheBytes: l.options.CacheBytes, Unrepaired: wanted.Traits.VLLM})
	if err != nil {
		return nil, fmt.Errorf("%w; point --tokenizer-path at an intact BPE tokenizer, if the model has one", err)
	}
	return &loadedTokenizer{name: wanted.Tokenizer, revision: wanted.Revision, dir: dir, forVLLM: wanted.Traits.VLLM, Tokenizer: loaded}, nil
}
