package exchange

import (
	"cmp"
	"context"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

// read returns an *Error, or the cause of ctx's end. Without a reader, it takes that of the workers that the call is likely to go to.
func (c *Call) read(ctx context.Context, reader *prompt.Reader) error {
	defer c.describeRequest()
	if c.route.Kind == StoredResponse {
		return nil
	}
	// If reading panics, the request stays unread, and is still relayed.
	c.exchange.readers.do(ctx, len(c.Body.Bytes), func(depth depth) { c.readTo(ctx, depth, reader) })
	r := &c.request
	if d := &r.Directions; d.AdapterIsModel && c.route.runsModel() && !c.route.takesAdapter() && c.catalog().NeedsMembers(d.Adapter) {
		return errAdapterByName
	}
	if c.route.Dialect == engine.Other {
		// The prompt was read as that of a like route. It serves for placing, and no more.
		r.Stream, r.UsageEdit, r.Directions.DetailsEdit = false, nil, prompt.Edit{}
		r.Exact, r.Visibility, r.Directions.MaxOutputTokens = false, record.Hidden, 0
	}
	c.storedID, c.Record.Sketch = r.PreviousResponseID, r.Sketch
	c.Record.Stream, c.Record.PromptTokens, c.Record.Reading = r.Stream, r.Prompt.Tokens(), cmp.Or(c.Record.Reading, time.Since(c.received))
	c.running.stream.Store(r.Stream)
	if r.Blocks != nil {
		c.Record.Prompt = record.Prompt{Blocks: r.Blocks, OfBytes: r.Basis == prompt.Bytes, QuotesAnswer: r.QuotesAnswer, Batch: r.Batch}
	}
	for _, id := range r.Directions.IDs {
		c.exchange.running.name(&c.running, c.tag.Remove(id))
	}
	return context.Cause(ctx)
}

func (c *Call) readTo(ctx context.Context, depth depth, reader *prompt.Reader) {
	switch {
	case c.route.Kind != Inference && c.route.Kind != Counting:
		c.request = prompt.SkimPlain(c.Body.Bytes)
		return
	case c.route.Body == prompt.Form:
		c.request = prompt.SkimForm(c.Body.Bytes)
		return
	}
	depth, reserved := c.reserveReading(depth)
	defer func() {
		c.Account.Force(c.request.HeldBytes())
		c.exchange.options.Budget.Unreserve(reserved)
	}()

	catalog := c.catalog()
	models := catalog.Models
	divided := len(models) > 1 || !catalog.Split.IsZero()
	if depth == withoutPrompt || divided {
		c.request = catalog.Skim(c.route.Body, c.Body.Bytes)
	}
	if divided && reader == nil {
		c.describeRequest()
		models, _ = c.models(catalog)
	}
	if depth == withoutPrompt || len(models) == 0 {
		return
	}
	c.reader = cmp.Or(reader, models[0].Reader)
	if depth == asTokens {
		c.request = c.reader.ReadContext(ctx, c.route.Body, c.Body.Bytes)
	} else {
		c.request = c.reader.ReadBytes(c.route.Body, c.Body.Bytes)
	}
}

// readAgainFor reads the prompt as these workers do, if it was read for others.
func (c *Call) readAgainFor(ctx context.Context, catalog *fleet.Catalog, models []fleet.Model) error {
	var reader *prompt.Reader
	if c.affinity.only != nil {
		group, _ := catalog.GroupOf(c.affinity.only)
		reader = group.Reader
	} else if len(models) == 1 {
		reader = models[0].Reader
	}
	if c.reader == nil || reader == nil || reader == c.reader {
		return nil
	}
	c.Account.Give(c.request.HeldBytes())
	c.request, c.reader = prompt.Request{}, nil
	return c.read(ctx, reader)
}

// reserveReading returns the greatest depth, up to this one, for which the budget has room.
func (c *Call) reserveReading(depth depth) (_ depth, bytes int64) {
	for deadline := time.Now().Add(readerWait); depth < withoutPrompt; depth++ {
		if depth == asTokens {
			bytes = prompt.ReadingBytes(c.Body.Bytes)
		} else {
			bytes = prompt.ReadingBytesWithoutTokens(c.Body.Bytes)
		}
		if c.exchange.options.Budget.Reserve(bytes, deadline) {
			return depth, bytes
		}
	}
	return withoutPrompt, 0
}
