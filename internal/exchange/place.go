package exchange

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
)

// Next waits for the call's next attempt. Its error is an *Error, or the cause of ctx's end.
func (c *Call) Next(ctx context.Context) (*Attempt, error) {
	first := c.attempt == nil
	c.attempt.release()
	if first {
		c.exchange.running.add(&c.running)
		if err := c.read(ctx, nil); err != nil {
			return nil, err
		}
		c.applyHints()
	}
	if first && c.namesWorker() {
		// Whether that worker is available is judged past the queue, so go through it without any model.
		if _, err := c.submit(ctx, c.catalog()); err != nil {
			return nil, err
		}
	}
	for {
		// The catalog can change during any wait, so each try reads it again.
		catalog := c.catalog()
		if first {
			if refusal := c.findAffinity(catalog); refusal != nil {
				return nil, refusal
			}
		}
		attempt, err := c.place(ctx, catalog)
		switch {
		case attempt != nil || err != nil:
			return attempt, err
		case catalog != c.catalog() || c.changedGroup(catalog):
			if first && c.Record.Hold.Duration > 0 {
				c.returnToGates()
			}
		case len(c.retries.tried) > 0:
			c.running.lease.Store(nil)
			if err := wait.Sleep(ctx, c.retries.nextRound(c.exchange.options.Retry)); err != nil {
				return nil, err
			}
		default:
			why := c.whyUnplaced(catalog)
			if why == ErrNoWorkers {
				c.exchange.options.Fleet.NoteUnserved(c.request.Model, c.request.Directions.Adapter)
			}
			return nil, why
		}
	}
}

func (c *Call) catalog() *fleet.Catalog { return c.exchange.options.Fleet.Catalog() }

// describeRequest fills in the ticket from what has been read.
func (c *Call) describeRequest() {
	r, t := &c.request, &c.ticket
	t.FairnessKey, t.Exempt = c.arrival.FairnessKey, !c.route.runsModel()
	t.Stream, t.QuotesAnswer, t.RoutingKey, t.ClientKey = r.Stream, r.QuotesAnswer, c.arrival.RoutingKey, c.arrival.ClientKey
	t.Needs = engine.Needs{Abilities: c.route.needs(), Adapter: r.Directions.Adapter}
	if c.route.runsModel() {
		t.Prompt, t.Visibility, t.Many = r.Prompt, r.Visibility, r.Batch > 1 || r.Directions.ManySamples
		t.Needs.PromptTokens, t.Needs.OutputTokens = r.Prompt.Tokens(), r.Directions.MaxOutputTokens
	}
	if r.Model != "" && !c.catalog().Knows(r.Model) {
		t.Needs.Abilities |= engine.TakingAnyName
	}
	if r.HasMedia {
		t.Needs.Abilities |= engine.ReadingMedia
	}
	if r.Directions.Background || c.storedID != "" {
		t.Needs.Abilities |= engine.StoringResponses
	}
	if c.salts() {
		t.Needs.Abilities |= engine.SaltingOn(c.route.Dialect)
	}
}

// models returns those whose workers may serve the call.
func (c *Call) models(catalog *fleet.Catalog) (models []fleet.Model, namedOnly bool) {
	if c.affinity.only != nil && !c.affinity.loose || c.route.Kind == StoredResponse {
		return catalog.Models, false
	}
	if c.affinity.searching && c.route.Kind == CloseSession && c.request.Model == "" {
		keepsSessions := func(worker *dispatch.Worker) bool { return catalog.Suits(worker, &c.ticket.Needs) }
		models = slices.DeleteFunc(slices.Clone(catalog.Models), func(model fleet.Model) bool { return !slices.ContainsFunc(model.Regular, keepsSessions) })
		if len(models) > 0 {
			return models, false
		}
	}
	models = catalog.Find(c.request.Model, c.request.Directions.Adapter)
	if catalog.Divides(models) && !c.affinity.searching {
		models = c.chooseGroup(catalog, models)
	}
	return models, isNamedOnly(catalog, models)
}

func isNamedOnly(catalog *fleet.Catalog, models []fleet.Model) bool {
	return catalog.Strict && len(models) > 0 && models[0].Name != ""
}

func (c *Call) constraints(models []fleet.Model, namedOnly bool) dispatch.Constraints {
	constraints := dispatch.Constraints{
		Models: make([]*dispatch.Model, len(models)), Roles: c.roles(models), Needs: c.ticket.Needs, NamedOnly: namedOnly,
		Only: c.affinity.only, Loose: c.affinity.loose, Searching: c.affinity.searching, Tried: c.retries.tried, AliveSince: c.retries.aliveSince,
	}
	for i := range models {
		constraints.Models[i], constraints.Label = models[i].Workers, models[i].Label // a group of a label comes alone
	}
	return constraints
}

// place returns neither an attempt nor an error if this round has no worker left, or if the call came to be for other workers while it waited.
func (c *Call) place(ctx context.Context, catalog *fleet.Catalog) (*Attempt, error) {
	models, namedOnly := c.models(catalog)
	if err := c.readAgainFor(ctx, catalog, models); err != nil {
		return nil, err
	}
	attemptCtx, cancel := context.WithCancelCause(ctx)
	c.ticket.Interrupt = cancel
	c.constrain(catalog, models, namedOnly)
	lease, err := c.submit(ctx, catalog)
	if lease == nil {
		cancel(nil)
		return nil, err
	}
	c.Record.Model = models[slices.Index(c.ticket.Models, lease.Worker.Model)].Name
	c.noteGroup(lease.Worker)
	return c.newAttempt(ctx, attemptCtx, cancel, lease), nil
}

// constrain is kept out of place's frame, under which a request's stack is at its deepest.
func (c *Call) constrain(catalog *fleet.Catalog, models []fleet.Model, namedOnly bool) {
	c.ticket.Constraints = c.constraints(models, namedOnly)
	c.ticket.Withdrawn = c.whenMoved(catalog, models)
	if len(models) == 1 {
		c.Record.Group = models[0].Group
		c.running.group.Store(&models[0].Group)
	}
}

// submit waits for the dispatcher's decision on the ticket, whose constraints come from this catalog.
func (c *Call) submit(ctx context.Context, catalog *fleet.Catalog) (_ *dispatch.Lease, err error) {
	p := c.exchange.options.Pool
	decision := p.Submit(&c.ticket)
	c.noteDecision(decision)
	for decision.Status.Waits() {
		c.running.lease.Store(nil)
		decision, err = p.Await(ctx, &c.ticket)
		if decision.Status == dispatch.Placed && (catalog != c.catalog() && !c.stillSuits(decision.Lease) || decision.Lease.LastResort && c.changedGroup(catalog)) {
			// The request keeps its admission.
			decision = p.Get(func(d *dispatch.Dispatcher, now time.Time) dispatch.Decision { return d.Cancel(now, &c.ticket.Request) })
		}
		c.noteDecision(decision)
	}
	if decision.Status == dispatch.Refused {
		err = c.exchange.refusalOf(decision)
	}
	return decision.Lease, err
}

// stillSuits reports whether a lease that an older catalog's constraints led to is right for the present one.
func (c *Call) stillSuits(lease *dispatch.Lease) bool {
	models, namedOnly := c.models(c.catalog())
	for leg := lease; leg != nil; leg = leg.Prefill {
		if namedOnly && !c.ticket.NamedOnly && len(leg.Info.Models) == 0 {
			return false
		}
	}
	return c.affinity == affinity{} && slices.ContainsFunc(models, func(model fleet.Model) bool {
		return model.Workers == lease.Worker.Model && model.Label == c.ticket.Label
	})
}

func (c *Call) noteDecision(decision dispatch.Decision) {
	c.Record.Admitted, c.Record.Queued = decision.Admitted, decision.Waited
	c.noteHold(decision)
	past := decision.Status == dispatch.Placed || decision.Status == dispatch.Quarantined
	if c.request.Stream && past || decision.Status == dispatch.Held && c.keptAliveWhileHeld() {
		c.arrival.OnStream()
	}
}

// hasUntried reports whether this round has a worker left besides these.
func (c *Call) hasUntried(besides ...*dispatch.Worker) bool {
	constraints := c.constraints(c.models(c.catalog()))
	constraints.Tried = slices.Concat(constraints.Tried, besides)
	return c.exchange.options.Pool.Get(func(d *dispatch.Dispatcher, now time.Time) bool { return d.HasUntried(now, &constraints) })
}

// whyUnplaced explains a call that no worker suits.
func (c *Call) whyUnplaced(catalog *fleet.Catalog) *Error {
	models, _ := c.models(catalog)
	switch {
	case len(models) > 0:
	case catalog.MayReturn(c.request.Model):
		return ErrNoWorkers
	case c.request.Model == "":
		return errNoModelName
	default:
		return NoSuchModel(c.request.Model)
	}
	var noSalt, onlyPairs bool
	c.do(func(d *dispatch.Dispatcher, _ time.Time) {
		noSalt = c.salts() && d.AllLack(models[0].Workers, engine.SaltingOn(c.route.Dialect))
		onlyPairs = !slices.ContainsFunc(models, func(model fleet.Model) bool { return !d.OnlyPairs(model.Workers) })
	})
	switch {
	case noSalt:
		return errNoSalt
	case !onlyPairs:
		return ErrNoWorkers
	}
	return cmp.Or(c.whyNotForPairs(models), ErrNoWorkers)
}
