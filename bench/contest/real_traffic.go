package contest

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// The traffic grows with the pools. A smaller one would be all running
	// requests, and a larger one takes a CPU hours to fill.
	minRealPool, maxRealPool = 2048, 65_536
	// Decoding is slow on a CPU, and adds little to a cache.
	answerTokens = 4
)

// A realWorkload is small enough for a CPU. Its texts together are a little
// more than the caches hold, so a router that makes copies loses hits.
type realWorkload struct {
	name  string
	steps func(cacheTokens int) []step
}

// A step is one request. Those of one chat are in order.
type step struct {
	chat   int
	system replay.Segment
	user   []replay.Segment
}

var realWorkloads = []realWorkload{{"multi-turn chat", chatSteps}, {"RAG", ragSteps}}

// chatSteps is chats of four turns, interleaved at random.
func chatSteps(cacheTokens int) (steps []step) {
	const turns, openingTokens, followUpTokens, cacheTokensPerChat = 4, 380, 70, 580
	random := rand.New(rand.NewPCG(realSeed, 1))
	system, chats := replay.Segment{ID: random.Uint64(), Tokens: 60}, cacheTokens/cacheTokensPerChat
	started := make([]bool, chats)
	for _, i := range random.Perm(chats * turns) {
		chat, tokens := i/turns, followUpTokens
		if !started[chat] {
			started[chat], tokens = true, openingTokens
		}
		steps = append(steps, step{chat, system, []replay.Segment{{ID: random.Uint64(), Tokens: tokens}}})
	}
	return steps
}

// ragSteps is single questions about documents, some more popular than others.
func ragSteps(cacheTokens int) (steps []step) {
	const documentTokens, questionsPerDocument = 400, 2
	documents := 3 * cacheTokens / 2 / documentTokens
	workload := replay.Workload{
		Name:     "small rag",
		Prefixes: []replay.Prefix{{Count: 1, Tokens: replay.Fixed(60)}, {Count: documents, Zipf: 0.8, Tokens: replay.Fixed(documentTokens)}},
		Opening:  replay.Fixed(20),
	}
	for i, session := range workload.Traffic(questionsPerDocument*documents)(1, replay.ReferenceWorkers, realSeed) {
		steps = append(steps, step{i, session.Prefix[0], []replay.Segment{session.Prefix[1], session.Turns[0].Input}})
	}
	return steps
}

// words is a token a word in most vocabularies.
func words(segments ...replay.Segment) string {
	var all []string
	for _, segment := range segments {
		random := rand.New(rand.NewPCG(segment.ID, 0))
		for range segment.Tokens {
			all = append(all, lexicon.Words[random.IntN(len(lexicon.Words))])
		}
	}
	return strings.Join(all, " ")
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// playChats is closed loop, so the order of requests does not depend on the
// machine's speed. A turn waits for the one before it, and quotes its answer.
func playChats(ctx context.Context, url, model string, steps []step, inFlight int) ([]replay.Result, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	results := make([]replay.Result, len(steps))
	latest := map[int]chan []message{}
	for i, s := range steps {
		messages := []message{{"system", words(s.system)}}
		if earlier := latest[s.chat]; earlier != nil {
			select {
			case messages = <-earlier:
			case <-ctx.Done():
			}
		}
		answered := make(chan []message, 1)
		latest[s.chat] = answered
		group.Go(func() (err error) {
			messages = append(messages, message{"user", words(s.user...)})
			var answer message
			answer, results[i], err = ask(ctx, url, model, messages, answerTokens)
			answered <- append(messages, answer)
			return err
		})
	}
	return results, group.Wait()
}

func ask(ctx context.Context, url, model string, messages []message, tokens int) (message, replay.Result, error) {
	var reply struct {
		Choices []struct{ Message message }
		Usage   struct {
			Prompt  int `json:"prompt_tokens"`
			Output  int `json:"completion_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	err := post(ctx, url+replay.ChatPath, map[string]any{
		"model": model, "messages": messages, "max_tokens": tokens, "ignore_eos": true, "temperature": 0,
	}, &reply)
	if err == nil && (len(reply.Choices) == 0 || reply.Usage.Output != tokens) {
		err = errors.New("a reply lacks its answer or its usage, or is not of the length asked for")
	}
	if err != nil {
		return message{}, replay.Result{}, err
	}
	return reply.Choices[0].Message, replay.Result{PromptTokens: reply.Usage.Prompt, CachedTokens: reply.Usage.Details.Cached, CacheReported: true}, nil
}
