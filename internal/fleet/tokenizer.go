package fleet

import (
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

	"github.com/warmpath/warmpath/internal/engine"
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

// TokenizerOptions overrides what the workers name.
type TokenizerOptions struct {
	Path         string
	ChatTemplate string
	CacheBytes   int64

	loaded *loadedTokenizer // by check
}

// check catches the mistakes that no retry would cure. To find them in a
// tokenizer on this machine it must load it, and then keeps it for the loader.
func (o *TokenizerOptions) check() error {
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

// TokenizerState says how prompts are matched.
type TokenizerState struct {
	// Status is "loading" or "bytes" while prompts are matched on bytes, and
	// "ready" once they are matched on tokens.
	Status string `json:"status"`
	Name   string `json:"name,omitempty"`
	// Reason says why prompts, or only chats, are matched on bytes.
	Reason string `json:"reason,omitempty"`
}

// Ready reports whether a tokenizer is in use.
func (s TokenizerState) Ready() bool { return s.Status == "ready" }

// A loader keeps the reader's encoder equal to that of most workers.
type loader struct {
	options TokenizerOptions
	reader  *prompt.Reader
	logger  *slog.Logger
	changed chan struct{}

	mu    sync.Mutex
	votes map[string]Encoding
	// warnedOfVersion is set once a worker's version has failed to parse.
	warnedOfVersion bool
	wanted          Encoding
	// abandon ends the load of an encoding that is no longer wanted.
	abandon context.CancelFunc
	state   TokenizerState
	// encoder is the reader's, if it has one, and was made for inForce.
	encoder *prompt.Encoder
	inForce Encoding
	// awaitedUntil is when a router that is starting stops waiting for the wanted encoding.
	awaitedUntil time.Time

	// A change of rendering alone keeps the tokenizer and its cache.
	loaded       *loadedTokenizer
	loggedReason string
}

type loadedTokenizer struct {
	name, revision, dir string
	*tokenizer.Tokenizer
}

func newLoader(options TokenizerOptions, reader *prompt.Reader, logger *slog.Logger) *loader {
	return &loader{
		options: options, reader: reader, logger: logger,
		changed: make(chan struct{}, 1),
		votes:   make(map[string]Encoding),
		abandon: func() {},
		loaded:  options.loaded,
		state:   TokenizerState{Status: "loading", Name: options.Path},
	}
}

func (l *loader) currentState() TokenizerState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// sides is how the router and one worker encode prompts. It is zero while the router has no settled way.
type sides struct {
	encoder      *prompt.Encoder
	ours, theirs Encoding
}

func (l *loader) sidesOf(workerURL string) sides {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.encoder == nil || l.inForce != l.wanted {
		return sides{}
	}
	theirs, voted := l.votes[workerURL]
	if !voted {
		return sides{}
	}
	return sides{l.encoder, l.inForce, theirs}
}

func (l *loader) vote(workerURL string, info *engine.Info) {
	choice := EncodingOf(info, l.options)
	l.mu.Lock()
	defer l.mu.Unlock()
	if info.AssumedVersion != "" && !l.warnedOfVersion {
		l.warnedOfVersion = true
		l.logger.Warn("a worker's SGLang version is not a release number, so it is taken for the newest",
			"worker", workerURL, "version", fmt.Sprintf("%.40s", info.Version), "assumed", info.AssumedVersion)
	}
	first := len(l.votes) == 0
	if earlier, voted := l.votes[workerURL]; voted && earlier == choice {
		return
	}
	l.votes[workerURL] = choice
	l.recount(first)
}

func (l *loader) withdraw(workerURL string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.votes, workerURL)
	l.recount(false)
}

func (l *loader) recount(first bool) {
	if winner := l.tally(); first || winner != l.wanted {
		l.wanted, l.awaitedUntil = winner, time.Now().Add(startupPatience)
		l.abandon()
		select {
		case l.changed <- struct{}{}:
		default:
		}
	}
}

// tally returns the commonest encoding that names a tokenizer. A tie keeps
// the current one, since a change costs every prompt its match.
func (l *loader) tally() Encoding {
	counts := make(map[Encoding]int)
	for _, choice := range l.votes {
		if choice.Tokenizer != "" {
			counts[choice]++
		}
	}
	winner := l.wanted
	for _, workerURL := range slices.Sorted(maps.Keys(l.votes)) {
		if choice := l.votes[workerURL]; counts[choice] > counts[winner] {
			winner = choice
		}
	}
	return winner
}

func (l *loader) run(ctx context.Context) {
	l.logger.Info("matching prompts on bytes until a tokenizer has loaded")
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
func (l *loader) loadWanted(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	l.mu.Lock()
	wanted := l.wanted
	l.abandon = cancel
	l.mu.Unlock()

	encoder, err := l.load(ctx, wanted)
	if errors.Is(ctx.Err(), context.Canceled) {
		return true
	}
	l.reader.SetEncoder(encoder)
	state := TokenizerState{Status: "ready", Name: wanted.Tokenizer}
	switch {
	case err != nil:
		state.Status, state.Reason = "bytes", err.Error()
		l.warnOnce("no tokenizer, so prompts are matched on bytes", state)
	case encoder.ChatError() != nil:
		state.Reason = encoder.ChatError().Error()
		l.warnOnce("no chat template, so chats are matched on bytes", state)
	default:
		l.loggedReason = ""
		l.logger.Info("matching prompts on tokens", "tokenizer", wanted.Tokenizer)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state, l.encoder, l.inForce = state, encoder, wanted
	if wanted == l.wanted {
		l.awaitedUntil = time.Time{}
	}
	return err == nil
}

// warnOnce leaves the advice to the reason, which knows what would help.
func (l *loader) warnOnce(message string, state TokenizerState) {
	if state.Reason != l.loggedReason {
		l.loggedReason = state.Reason
		l.logger.Warn(message, "tokenizer", state.Name, "error", state.Reason)
	}
}

// load gives up when ctx ends, even on a file read that never returns.
func (l *loader) load(ctx context.Context, wanted Encoding) (*prompt.Encoder, error) {
	if wanted.Tokenizer == "" {
		return nil, errors.New("no worker names its tokenizer; name it with --tokenizer-path")
	}
	type result struct {
		loaded  *loadedTokenizer
		encoder *prompt.Encoder
		err     error
	}
	done := make(chan result, 1)
	go func(r result) {
		if r.loaded == nil || r.loaded.name != wanted.Tokenizer || r.loaded.revision != wanted.Revision {
			r.loaded, r.err = l.loadTokenizer(ctx, wanted)
		}
		if r.err == nil {
			r.encoder, r.err = prompt.NewEncoder(r.loaded.Tokenizer, r.loaded.dir, wanted.Rendering())
		}
		done <- r
	}(result{loaded: l.loaded})
	select {
	case r := <-done:
		l.loaded = r.loaded
		return r.encoder, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("not loaded after %v; check the network or the disk that it is on", loadTimeout)
	}
}

func (l *loader) loadTokenizer(ctx context.Context, wanted Encoding) (*loadedTokenizer, error) {
	dir, err := l.find(ctx, wanted)
	if err != nil {
		return nil, err
	}
	loaded, err := tokenizer.Load(dir, tokenizer.Options{CacheBytes: l.options.CacheBytes})
	if err != nil {
		return nil, fmt.Errorf("%w; point --tokenizer-path at an intact BPE tokenizer, if the model has one", err)
	}
	return &loadedTokenizer{name: wanted.Tokenizer, revision: wanted.Revision, dir: dir, Tokenizer: loaded}, nil
}
