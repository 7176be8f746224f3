package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

// read returns an apiError, or the cause of ctx's end.
func (c *call) read(ctx context.Context) error {
	if c.route.namesResponse {
		return nil
	}
	var refusal *apiError
	// If reading panics, the request stays unread, and is still relayed.
	c.gateway.readers.do(ctx, len(c.body.Bytes), func(depth depth) { refusal = c.readTo(ctx, depth) })
	if refusal != nil {
		return refusal
	}
	r := &c.request
	c.storedID, c.record.Sketch = r.PreviousResponseID, r.Sketch
	c.record.Stream, c.record.PromptTokens, c.record.Reading = r.Stream, r.Prompt.Tokens(), time.Since(c.received)
	c.running.stream.Store(r.Stream)
	if r.Blocks != nil {
		c.record.Prompt = record.Prompt{Blocks: r.Blocks, OfBytes: r.Basis == prompt.Bytes, QuotesAnswer: r.QuotesAnswer, Batch: r.Batch}
	}
	for _, id := range r.Directions.IDs {
		c.gateway.running.add(&c.running, c.tag.Remove(id))
	}
	return context.Cause(ctx)
}

func (c *call) readTo(ctx context.Context, depth depth) *apiError {
	if !c.route.hasPrompt {
		c.request = prompt.SkimPlain(c.body.Bytes)
		return nil
	}
	depth, reserved := c.reserveReading(depth)
	defer func() {
		c.account.Force(c.request.HeldBytes())
		c.gateway.budget.Unreserve(reserved)
	}()

	catalog := c.gateway.options.Fleet.Catalog()
	models := catalog.Models
	if depth == withoutPrompt || len(models) > 1 || catalog.HasAdapters() {
		c.request = prompt.Skim(c.route.body, c.body.Bytes)
		if refusal := c.applyNamedAdapter(catalog); refusal != nil {
			return refusal
		}
	}
	if len(models) > 1 {
		models = catalog.Find(c.request.Model, c.request.Directions.Adapter)
	}
	if depth == withoutPrompt || len(models) == 0 {
		return nil
	}
	c.reader = models[0].Reader
	if depth == asTokens {
		c.request = c.reader.ReadContext(ctx, c.route.body, c.body.Bytes)
	} else {
		c.request = c.reader.ReadBytes(c.route.body, c.body.Bytes)
	}
	return nil
}

// reserveReading returns the greatest depth, up to this one, for which the budget has room.
func (c *call) reserveReading(depth depth) (_ depth, bytes int64) {
	for deadline := time.Now().Add(readerWait); depth < withoutPrompt; depth++ {
		if depth == asTokens {
			bytes = prompt.ReadingBytes(c.body.Bytes)
		} else {
			bytes = prompt.ReadingBytesWithoutTokens(c.body.Bytes)
		}
		if c.gateway.budget.Reserve(bytes, deadline) {
			return depth, bytes
		}
	}
	return withoutPrompt, 0
}

// applyNamedAdapter makes a model that is an adapter's name mean that adapter.
// /v1/models lists such names, but a worker would answer them from the base model.
func (c *call) applyNamedAdapter(catalog *fleet.Catalog) *apiError {
	d := &c.request.Directions
	adapter := catalog.Adapter(c.request.Model)
	if adapter == "" || d.Adapter != "" || d.End == 0 || !c.route.runsModel {
		return nil
	}
	if !c.route.takesMembers() && c.route.body != prompt.Embeddings {
		return &apiError{http.StatusBadRequest, record.FailureUnsupported,
			`This route would answer an adapter's name from the base model. On /v1/messages write "BASE:ADAPTER"; otherwise use chat or completions.`}
	}
	if refusal := c.body.amend(prompt.Edit{Start: d.End, End: d.End, Text: `,"lora_path":` + string(mustJSON(adapter))}); refusal != nil {
		return refusal
	}
	c.request = prompt.Skim(c.route.body, c.body.Bytes)
	return nil
}
