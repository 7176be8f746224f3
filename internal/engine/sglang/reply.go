package sglang

import (
	"bytes"
	"net/http"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// A replyReader adds /generate, and the details of the cache, to the standard dialects.
type replyReader struct{ wire.Reader }

// NewReplyReader implements engine.Protocol.
func (Engine) NewReplyReader(dialect engine.Dialect) engine.ReplyReader {
	return &replyReader{wire.ReaderOf(dialect)}
}

func (r *replyReader) Body(body []byte) {
	reply := wire.Of(body)
	if r.Dialect == engine.Native {
		r.addResult(reply.Get("meta_info"))
		reply.Elements(func(result wire.Field) { r.addResult(result.Get("meta_info")) })
		return
	}
	r.ReadBody(reply, func(key string, member wire.Field) {
		if key == extensionKey {
			r.readDetails(member)
		}
	})
}

func (r *replyReader) Event(data []byte) engine.EventKind {
	if r.Dialect == engine.Native && r.Outputs > 0 && bytes.Contains(data, []byte(`"finish_reason":null`)) {
		// Each of these repeats all the output so far, and says nothing new.
		return r.Count(engine.Output)
	}
	var meta, usage, choices, extension wire.Field
	kind := r.Classify(wire.Of(data), func(key string, member wire.Field) {
		switch key {
		case "meta_info":
			meta = member
		case "usage":
			usage = member
		case "choices":
			choices = member
		case extensionKey:
			extension = member
		}
	})
	switch {
	case kind == engine.Output && meta != "":
		kind = r.readNativeEvent(meta)
	case extension != "" && r.readDetails(extension) && kind == engine.Output && !usage.IsSet() && !choices.HasElements():
		kind = engine.DetailsOnly
	}
	// /v1/responses gives no status.
	if e := r.Error; kind == engine.Failure && e.Status == 0 && (e.Message == queueFull || e.Message == "Request waiting timeout reached.") {
		e.Status = http.StatusServiceUnavailable
	}
	return r.Count(kind)
}

func (r *replyReader) readNativeEvent(meta wire.Field) engine.EventKind {
	if r.Outputs == 0 {
		r.RequestID = meta.Get("id").Text()
	}
	switch finish := meta.Get("finish_reason"); {
	case finish.Get("type") == `"abort"` && finish.Get("status_code").Count() >= 400:
		return r.Fail(finish, "status_code")
	case finish.IsSet():
		r.addResult(meta)
	case r.Results == 0:
		// Known from the first event, in case the client leaves before the last.
		r.Usage = nativeUsage(meta)
		r.Usage.OutputTokens = 0
	}
	return engine.Output
}

func (r *replyReader) addResult(meta wire.Field) {
	if meta == "" {
		return
	}
	total := nativeUsage(meta)
	if r.Results > 0 {
		total.PromptTokens += r.Usage.PromptTokens
		total.OutputTokens += r.Usage.OutputTokens
		total.CachedTokens += r.Usage.CachedTokens
	}
	r.Usage = total
	r.Results++
}

func nativeUsage(meta wire.Field) (usage engine.Usage) {
	meta.Members(func(key string, member wire.Field) {
		switch key {
		case "prompt_tokens":
			usage.PromptTokens = member.Count()
		case "completion_tokens":
			usage.OutputTokens = member.Count()
		case "cached_tokens":
			usage.CachedTokens, usage.HasCached = member.Count(), member.IsSet()
		}
	})
	return usage
}
