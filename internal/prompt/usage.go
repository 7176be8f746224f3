package prompt

import "github.com/warmpath/warmpath/internal/prompt/pyjson"

// An Edit changes a body into body[:Start] + Text + body[End:].
type Edit struct {
	Start, End int
	Text       string
}

// usageEdit returns the edit that turns stream_options.include_usage on. It
// returns nil if that is on already, and if the worker would refuse the options:
// the client should see that refusal.
func (w *workspace) usageEdit() *Edit {
	span, options := w.fields.spans[fieldStreamOptions], w.fields.raw(fieldStreamOptions)
	if span.End == 0 {
		return &Edit{w.fields.lastEnd, w.fields.lastEnd, `,"stream_options":{"include_usage":true}`}
	}
	if options == "" {
		return &Edit{span.Start, span.End, `{"include_usage":true}`}
	}

	var flag pyjson.Span
	separator := ""
	err := pyjson.Members(options, func(key string, value pyjson.Span) {
		separator = ","
		if key == "include_usage" {
			flag = value
		}
	})
	if err != nil {
		return nil
	}
	if flag.End == 0 {
		inside := span.Start + len("{")
		return &Edit{inside, inside, `"include_usage":true` + separator}
	}
	value := pyjson.Scalar(options[flag.Start:flag.End])
	if on, ok := asBool(value); value.Kind == pyjson.Null || ok && !on {
		return &Edit{span.Start + flag.Start, span.Start + flag.End, "true"}
	}
	return nil
}

// detailsEdit returns the edit that turns return_cached_tokens_details on. It is
// zero if that is on already, or has a value that the worker would refuse.
func (w *workspace) detailsEdit() Edit {
	span := w.fields.spans[fieldReturnCacheDetails]
	switch on, ok := asBool(w.scalar(fieldReturnCacheDetails)); {
	case w.fields.lastEnd == 0, w.mayHaveLargeReply():
		return Edit{}
	case span.End == 0:
		return Edit{w.fields.lastEnd, w.fields.lastEnd, `,"return_cached_tokens_details":true`}
	case ok && !on:
		return Edit{span.Start, span.End, "true"}
	}
	return Edit{}
}

// mayHaveLargeReply reports whether the reply could be too large to be held and edited.
func (w *workspace) mayHaveLargeReply() bool {
	asks := func(name field) bool { return w.fields.has(name) && w.fields.raw(name) != "false" }
	return !isTrue(w.scalar(fieldStream)) && (asks(fieldLogprobs) || asks(fieldReturnHiddenStates) || asks(fieldReturnRoutedExperts))
}
