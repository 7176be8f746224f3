// Package tokenize times a 64k-token chat from body to ids on one thread, in
// warmpath and in transformers, and checks that the ids are equal.
package tokenize

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// The targets, in times faster than transformers.
const coldTarget, cachedTarget = 15, 100

type suite struct {
	harness.Header
	Results []result

	families []string
	chats    int
}

// result has the mean CPU seconds for a chat, garbage collection included.
type result struct {
	Family                            string
	Tokens                            int
	Transformers, First, Cold, Cached float64
}

// A chat is one request body, and the body of the turn before it.
type chat struct {
	Body, Earlier string
	// IDs are those that transformers computed for Body.
	IDs []uint32
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{Header: harness.Measured, families: []string{"deepseek_v3", "qwen3", "llama3", "gptoss", "gemma3", "smollm2"}, chats: 30}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Strings(&s.families, "family", "Tokenizers to time").OneOf(s.families...).Placeholder("NAME")
	// With more, the earlier turns would not fit in the cache.
	fs.Int(&s.chats, "chats", "Different chats for each family").Range(2, 60)
}

func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	if err := harness.Execute(ctx, "conformance/setup"); err != nil {
		return err
	}
	runtime.GOMAXPROCS(1)
	for _, family := range s.families {
		r, err := s.measure(ctx, family)
		if err != nil {
			return fmt.Errorf("%s: %w", family, err)
		}
		s.Results = append(s.Results, r)
		harness.Logf("measured %s", family)
	}
	return nil
}

func (s *suite) measure(ctx context.Context, family string) (result, error) {
	python := exec.CommandContext(ctx, ".cache/venv/bin/python", "bench/tokenize/reference.py", family, strconv.Itoa(s.chats))
	python.Stderr, python.Env = os.Stderr, append(os.Environ(), "PYTHONPATH=conformance", "PYTHONDONTWRITEBYTECODE=1",
		"HF_HUB_OFFLINE=1", "TRANSFORMERS_VERBOSITY=error", "TOKENIZERS_PARALLELISM=false", "RAYON_NUM_THREADS=1")
	output, err := python.Output()
	if err != nil {
		return result{}, err
	}
	var reference struct {
		Folder  string
		Tokens  int
		Seconds float64
		Chats   []chat
	}
	if err := json.Unmarshal(output, &reference); err != nil {
		return result{}, err
	}
	cold, coldErr := timeChats(reference.Folder, reference.Chats, false)
	cached, cachedErr := timeChats(reference.Folder, reference.Chats, true)
	if err := errors.Join(coldErr, cachedErr); err != nil {
		return result{}, err
	}
	return result{family, reference.Tokens, reference.Seconds, cold[0], harness.Mean(cold[1:]), harness.Mean(cached[1:])}, nil
}

// timeChats gives each chat's CPU seconds on a newly loaded tokenizer.
func timeChats(dir string, chats []chat, afterEarlierTurns bool) (seconds []float64, err error) {
	loaded, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		return nil, err
	}
	encoder, err := prompt.NewEncoder(loaded, dir, prompt.Rendering{})
	if err != nil {
		return nil, err
	}
	runtime.GC() // what loading left is no chat's cost
	if afterEarlierTurns {
		for _, c := range chats {
			if _, err := encoder.Encode(prompt.Chat, []byte(c.Earlier)); err != nil {
				return nil, err
			}
		}
	}
	for _, c := range chats {
		body := []byte(c.Body)
		start := harness.OwnCPU()
		ids, err := encoder.Encode(prompt.Chat, body)
		seconds = append(seconds, (harness.OwnCPU() - start).Seconds())
		if err != nil {
			return nil, err
		}
		if !slices.Equal(ids, c.IDs) {
			return nil, errors.New("the ids differ from those of transformers; run conformance/run")
		}
	}
	return seconds, nil
}

func (s *suite) Print(page *harness.Page) {
	page.Linef("CPU time for one chat, on one thread. The targets are %d× with no turn seen before, and %d× with earlier turns cached.\n", coldTarget, cachedTarget)
	page.Table("Family", "Tokens", "transformers", "First after loading", "No turn seen before", "Earlier turns cached", "Targets")
	for _, r := range s.Results {
		cell := func(seconds float64) string {
			return fmt.Sprintf("%.2f ms, %.0f×", 1000*seconds, r.Transformers/seconds)
		}
		met := r.Transformers/r.Cold >= coldTarget && r.Transformers/r.Cached >= cachedTarget
		page.Row(r.Family, r.Tokens, fmt.Sprintf("%.0f ms", 1000*r.Transformers), cell(r.First), cell(r.Cold), cell(r.Cached), harness.Verdict(met))
		page.Missed = page.Missed || !met
	}
}
