package engine

import (
	"time"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// MaxRanks bounds a worker's data-parallel ranks.
const MaxRanks = 1024

// Info is what a worker says about itself. A field that it left out is zero.
type Info struct {
	// Engine is the kind of server that it was read as, by its name in --backend.
	Engine string
	// Owner is the owned_by of its first model, where most servers give their own name.
	Owner string
	// Models lists the served model, then its adapters.
	Models []string
	// Adapters is those of them that name a parent.
	Adapters []string
	Version  string
	// AssumedVersion is set if Version is no release number. It is the release that the worker is taken for.
	AssumedVersion string
	// Unlisted says that /v1/models was slow or failed, so adapters may be missing.
	Unlisted bool

	Traits        traits.Rendering
	TokenizerPath string
	Revision      string
	// ChatTemplate is a path on the worker's machine or a built-in's name.
	ChatTemplate string
	// TemplateKwargs is the worker's default chat_template_kwargs, as JSON.
	TemplateKwargs  string
	ReasoningParser string
	ToolCallParser  string
	// Architecture is the first of the model's, such as DeepseekV32ForCausalLM.
	Architecture string

	// CapacityTokens is the size of the KV pool, over all data-parallel ranks.
	CapacityTokens int
	// CapacityInferred says that the worker did not state it.
	CapacityInferred bool
	// HostTokens is the size of its cache's tier in host memory, likewise.
	HostTokens int
	// Ranks is the number of data-parallel ranks, each with a cache of its own.
	Ranks int
	// PageTokens is the unit to which its cache rounds matches down. It is at least 1.
	PageTokens int
	// EventPageTokens is the length of the pages that its cache events name, if Publishers leaves that out.
	EventPageTokens int
	// TellsFlushLate says that the event for a flush comes only with the next request's.
	TellsFlushLate bool
	// CacheDisabled says that it reuses no prefix.
	CacheDisabled bool
	// PairRole is "prefill" or "decode" for a worker that serves only in a pair.
	PairRole string
	// NoPairs is why it cannot be one of a pair. It is nil if it can.
	NoPairs error
	// AbortsOnClose says that the way to end one request is to close its connection.
	AbortsOnClose bool
	// Embeds says that it computes embeddings, and generates no text.
	Embeds bool
	// BootstrapPort is where decode workers reach it, if it does only prefill.
	BootstrapPort int
	// PromptLimit is the length from which the worker may refuse a prompt.
	PromptLimit int
	// TotalLimit is the most that a prompt and the answer that it allows may come to.
	TotalLimit int
	// Unable is what it says that it cannot do.
	Unable Abilities
	// CacheReport is nil if the worker did not say whether every reply tells its cached tokens.
	CacheReport *bool
	// GivesCacheDetails says that it tells them to a chat or a completion that asks.
	GivesCacheDetails bool
	// OmitsSomeHits says that /v1/messages, and streams on /v1/responses, show no hit whatever its flags.
	OmitsSomeHits bool
	// OnCPU says that it has no accelerator.
	OnCPU bool
	// HasMetrics says that it serves /metrics.
	HasMetrics bool
	// StreamsUsage says that streams carry usage unless the client declines it.
	StreamsUsage bool

	// LoadUnreadable says that its report of its load was missing or malformed.
	LoadUnreadable bool
	// ServerInfo and ModelInfo are its replies on those routes, less their secrets.
	ServerInfo, ModelInfo string
	// Publishers is its account of its cache events, if that is not part of ServerInfo. Only its engine reads it.
	Publishers string

	// Withheld is why the worker gave no /server_info, if it answered that it
	// has none or wants a key. Such a worker can still serve.
	Withheld error

	// Seed and StartTime tell one process from the next, and ModelPath and WeightVersion
	// one set of weights from the next. Only package watch draws conclusions from them.
	Seed, StartTime          string
	ModelPath, WeightVersion string
}

// OmitsHits reports whether the worker has said that its replies leave out their cached tokens, unless asked.
func (i *Info) OmitsHits() bool { return i.CacheReport != nil && !*i.CacheReport }

// Settings visits the members of ServerInfo and then of ModelInfo, each value as JSON.
func (i *Info) Settings(visit func(name, value string)) {
	for _, report := range []string{i.ServerInfo, i.ModelInfo} {
		_ = pyjson.Members(report, func(name string, at pyjson.Span) { visit(name, report[at.Start:at.End]) }) // one that is missing has none
	}
}

// State is what is known of a worker's process at one moment. Package watch publishes it, and it never changes.
type State struct {
	// Info is nil until the worker has answered.
	Info *Info
	// Incarnation counts the worker's restarts, and Weights its changes of weights. Either empties its cache.
	Incarnation, Weights int

	// Up says that it may have requests. Cause says why not, unless it has yet to be asked.
	Up    bool
	Cause error
	// NextCheck is when it is asked again after that Cause. Zero is at once.
	NextCheck time.Time
	// Joins counts the times that it has begun to answer. Unreachable says that it has refused a connection since the last.
	Joins       int
	Unreachable bool
}
