package engine

import "slices"

// Abilities is a set of things that one worker of a model may be able to do, and another not.
type Abilities uint16

// The abilities. The last two follow from a request's Needs.
const (
	Generating Abilities = 1 << iota
	Embedding
	ReadingMedia
	StoringResponses
	// These say that it reads cache_salt on /generate, on /v1/messages, and on the other routes that generate.
	SaltingNative
	SaltingMessages
	SaltingOpenAI
	// These say that, as half of a pair, it serves /v1/responses, serves /v1/messages, and returns just its own tokens' experts.
	PairingResponses
	PairingMessages
	PairingExperts
	// These say that it serves /generate, and answers to a name that it does not list.
	ServingNative
	TakingAnyName
	FittingLength
	ApplyingAdapter
)

// Salting is the abilities that a request may never do without, since the worker would not refuse it.
const Salting = SaltingNative | SaltingMessages | SaltingOpenAI

// SaltingOn returns what a worker needs to read cache_salt on the dialect's routes.
func SaltingOn(dialect Dialect) Abilities {
	switch dialect {
	case Native:
		return SaltingNative
	case Anthropic:
		return SaltingMessages
	case Opaque:
		return 0
	}
	return SaltingOpenAI
}

// Needs is what a request asks of its worker.
type Needs struct {
	Abilities Abilities
	// OutputTokens is the most that the client allows, or zero.
	PromptTokens, OutputTokens int
	Adapter                    string
}

// Lacks returns what the worker has said that it cannot do for a request.
func (i *Info) Lacks(needs *Needs) Abilities {
	lacks := i.Unable & needs.Abilities
	if i.PromptLimit > 0 && needs.PromptTokens >= i.PromptLimit || i.TotalLimit > 0 && needs.PromptTokens+needs.OutputTokens > i.TotalLimit {
		lacks |= FittingLength
	}
	if needs.Adapter != "" && !slices.Contains(i.Models, needs.Adapter) {
		lacks |= ApplyingAdapter
	}
	return lacks
}
