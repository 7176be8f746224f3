package prompt

import (
	"math"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// Directions is what a body says about where it must go and how it must be sent.
type Directions struct {
	// Adapter is the LoRA adapter, cut to 1,024 bytes like the ids below.
	Adapter string
	// AdapterIsModel says that only the model's name asks for it.
	AdapterIsModel bool
	// SessionID names the session that the request continues.
	SessionID string
	// CacheSession is a session_id at the top of the body. It holds the prompt in the cache, and changes nothing of it.
	CacheSession string
	// ServiceTier is OpenAI's.
	ServiceTier string
	// IDs are the client's own names for the request, or for its first 1,024 prompts.
	IDs []string
	// ListedPrompts is the length of a batch, and zero if the prompt is not in a list.
	ListedPrompts int
	// ManySamples says that n is above 1.
	ManySamples bool
	// MaxOutputTokens is the longest answer that the client allows, or zero.
	MaxOutputTokens int
	// Background says that the worker is to make a response after it has replied.
	Background bool
	// Unstored says that the client does not want the response kept.
	Unstored bool
	// InputLogprobs says that /generate was asked for log probabilities.
	InputLogprobs bool
	// RoutedExperts says that each token's experts are asked for.
	RoutedExperts bool
	// Unmergeable names an output about the prompt's tokens that cannot be put together from a pair's two replies, if one is asked for.
	Unmergeable string
	// BypassesCache says that the worker will compute tokens that it may hold.
	BypassesCache bool
	// WantsCacheDetails says that the client has set return_cached_tokens_details.
	WantsCacheDetails bool
	// DetailsEdit sets it. It is zero if the router has no use for the answer, or could not remove it.
	DetailsEdit Edit
	// ModelAt is where the model's name lies, quotes included. It is zero without one.
	ModelAt pyjson.Span
	// End is where a member can be added after a comma. It is zero unless the
	// body is an object with members.
	End int
}

const maxIDs = 1024

var (
	fieldReturnIndexerTopK = newField("return_indexer_topk")
	fieldStore             = newField("store")
)

// SkimPlain reads the model and the session's id from a body that has no prompt to place by.
func SkimPlain(body []byte) Request {
	w := newWorkspace()
	defer w.release()
	_ = w.fields.scan(body) // the worker is the judge of what is valid
	return Request{Model: keep(w.scalar(fieldModel).Str()), Batch: 1, Directions: Directions{SessionID: keep(w.scalar(fieldSessionID).Str()), ModelAt: w.fields.spans[fieldModel]}}
}

func (w *workspace) directions(route Route) Directions {
	adapter, isBare := w.adapter()
	d := Directions{Adapter: keep(adapter), AdapterIsModel: isBare, ServiceTier: keep(w.scalar(fieldServiceTier).Str()), ModelAt: w.fields.spans[fieldModel], End: w.fields.lastEnd}
	if ids := w.fields.raw(fieldRID); isString(ids) {
		d.IDs = []string{keep(pyjson.Scalar(ids).Str())}
	} else if isArray(ids) {
		_ = pyjson.Elements(ids, func(id string) { // the worker judges the rest
			if len(d.IDs) < maxIDs {
				d.IDs = append(d.IDs, keep(pyjson.Scalar(id).Str()))
			}
		})
	}
	switch route {
	case Generate:
		d.SessionID = keep(scalarMember(w.fields.raw(fieldSessionParams), "id").Str())
		d.InputLogprobs = isTrue(w.scalar(fieldReturnLogprob)) || isArray(w.fields.raw(fieldReturnLogprob))
		d.BypassesCache = d.InputLogprobs && w.scoresPrompt() || w.fields.has(fieldPositionalEmbeds)
		d.ListedPrompts = max(listedPrompts(w.fields.raw(fieldText)), listedPrompts(w.fields.raw(fieldInputIDs)))
		sampling := w.fields.raw(fieldSamplingParams)
		if first, length := firstElement(sampling); length > 0 {
			sampling = first
		}
		d.ManySamples = isMany(scalarMember(sampling, "n"))
		d.MaxOutputTokens = asCount(scalarMember(sampling, "max_new_tokens"))
	case Messages:
		d.MaxOutputTokens = asCount(w.scalar(fieldMaxTokens))
	case Responses:
		d.MaxOutputTokens, d.Background = asCount(w.scalar(fieldMaxOutputTokens)), isTrue(w.scalar(fieldBackground))
		store, given := asBool(w.scalar(fieldStore))
		d.Unstored = given && !store
	case Completions:
		d.ListedPrompts = listedPrompts(w.fields.raw(fieldPrompt))
		d.BypassesCache = isTrue(w.scalar(fieldEcho)) && asNumber(w.scalar(fieldLogprobs)) > 0
		fallthrough
	case Chat:
		d.ManySamples = isMany(w.scalar(fieldN))
		d.MaxOutputTokens = asCount(w.scalar(fieldMaxCompletionTokens).Or(w.scalar(fieldMaxTokens)))
		d.WantsCacheDetails = isTrue(w.scalar(fieldReturnCacheDetails))
		if !d.ManySamples && d.ListedPrompts <= 1 {
			d.DetailsEdit = w.detailsEdit()
		}
	}
	if route == Generate || route == Chat || route == Completions {
		d.RoutedExperts = isTrue(w.scalar(fieldReturnRoutedExperts))
		d.Unmergeable = w.unmergeable(route, &d)
	}
	if route.streams() && route != Messages {
		d.CacheSession = keep(w.scalar(fieldSessionID).Str())
	}
	return d
}

// unmergeable goes by what a prefill worker returns: no hidden states and no indexer's choices.
func (w *workspace) unmergeable(route Route, d *Directions) string {
	switch states := w.fields.raw(fieldReturnHiddenStates); {
	case isTrue(w.scalar(fieldReturnHiddenStates)), isArray(states) && strings.Contains(states, "true"):
		return "return_hidden_states"
	case route == Generate && isTrue(w.scalar(fieldReturnIndexerTopK)):
		return "return_indexer_topk"
	case route == Completions && d.BypassesCache:
		return "logprobs with echo"
	case route != Generate && d.RoutedExperts && isTrue(w.scalar(fieldStream)):
		return "return_routed_experts on a stream"
	}
	return ""
}

// scoresPrompt reports whether logprob_start_len points into the prompt. The
// engine uses no cached token from there on. By default it is -1, the end.
func (w *workspace) scoresPrompt() bool {
	start := w.fields.raw(fieldLogprobStart)
	return isArray(start) || start != "" && asNumber(pyjson.Scalar(start)) >= 0
}

func isMany(n pyjson.Value) bool { return asNumber(n) > 1 }

func asCount(n pyjson.Value) int { return int(min(max(0, asNumber(n)), math.MaxInt32)) }

// asNumber also reads one in quotes, as pydantic does.
func asNumber(n pyjson.Value) float64 {
	if n.Kind == pyjson.String {
		n.Kind = pyjson.Number
	}
	return n.Float()
}

// listedPrompts tells a list of prompts from one prompt's token ids, without walking the latter.
func listedPrompts(json string) int {
	if !isArray(json) {
		return 0
	}
	if first := strings.TrimLeft(json[1:min(len(json), 256)], " \t\r\n"); !isString(first) && !isArray(first) {
		return 0
	}
	_, length := firstElement(json)
	return length
}

// scalarMember reads a scalar from an object.
func scalarMember(object, name string) pyjson.Value {
	var last string
	if isObject(object) {
		_ = pyjson.Members(object, func(key string, at pyjson.Span) { // the worker judges the rest
			if key == name {
				last = object[at.Start:at.End]
			}
		})
	}
	return pyjson.Scalar(last)
}
