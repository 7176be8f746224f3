package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
)

// The floors under a finding. Shares are of the model's prompt tokens.
// TestSmallLossesAreNoFinding has a case for each.
const (
	minRequests      = 3
	minVolatileShare = 0.02
	// Each new tenant brings one change, where their prompts differ by a name.
	// So changes that are few for any one client must add up to more (TestReorderedToolsAreOneFindingAndAFewTenantsNone).
	minOwnChanges     = 5
	minScatteredShare = 0.2
	minCacheShare     = 0.05
	// Sorting may save over twice the estimate (TestEachPlantedOrderIsFound).
	minReorderedShare = minCacheShare / 2
	// Copying a popular prefix to each worker, once, is good routing.
	minRoutedShare    = 0.1
	minRoutedRequests = 10

	// One value shows up in neighbouring blocks, as more or less of it changes (TestFindingsKeepModelsClientsAndValuesApart).
	sameValueBlocks = 2
	// maxVolatileFindings bounds one model's.
	maxVolatileFindings = 20
)

// A tally is a source with its loss.
type tally struct {
	source
	loss
}

func (v *view) findings() []Finding {
	byCause := make(map[Cause][]tally)
	for who, lost := range v.whole.sources {
		byCause[who.cause] = append(byCause[who.cause], tally{who, *lost})
	}
	findings := v.volatileFindings(byCause[VolatilePrefix])
	for _, lost := range v.whole.totals.causes.List() {
		tallies := byCause[lost.Cause]
		if lost.Cause == VolatilePrefix || len(tallies) == 0 {
			continue
		}
		f := v.finding(lost.Cause, tallies)
		f.Tokens, f.Share = lost.Tokens, ratio(lost.Tokens, v.whole.totals.prompt)
		minShare := minCacheShare
		if f.Cause == Reordered {
			minShare = minReorderedShare
		}
		if f.Requests < minRequests || f.Share < minShare ||
			f.Cause == RoutedAway && (f.Share < minRoutedShare || f.Requests < int64(max(minRoutedRequests, v.size.workers))) {
			continue
		}
		if f.Cause.inPrompt() {
			var sum loss
			for i := range tallies {
				sum.add(&tallies[i].loss)
			}
			f.PositionTokens, f.Saving = new(sum.position()), v.savingOf(&f)
		}
		v.describe(&f)
		findings = append(findings, f)
	}
	return findings
}

// savingOf is nil if the finding's own figure is right to a fifth.
func (v *view) savingOf(f *Finding) *Range {
	// Where sorting would leave much uncached, prompts share only some documents. The saving
	// then depends on which order is chosen, and on luck (TestEachPlantedOrderIsFound).
	if rest := v.whole.totals.causes.FirstSeen; f.Cause == Reordered && 3*rest > 2*f.Tokens {
		return &Range{f.Tokens * 3 / 5, f.Tokens + min(rest, f.Tokens*3/2)}
	}
	// Each request's loss is known to a block (TestEachPlantedEditIsFound).
	if margin := f.Requests * index.BlockTokens; 5*margin > f.Tokens {
		return &Range{max(0, f.Tokens-margin), f.Tokens + margin}
	}
	return nil
}

// finding sums tallies, and names the client and the worker that lost the most.
func (v *view) finding(cause Cause, tallies []tally) Finding {
	f := Finding{Cause: cause, Model: v.name}
	clients, workers := make(map[string]int64), make(map[string]int64)
	for i := range tallies {
		t := &tallies[i]
		f.Tokens, f.Requests = f.Tokens+t.tokens, f.Requests+t.requests
		workers[t.worker] += t.tokens
		if !t.unnamed {
			clients[t.client] += t.tokens
		}
	}
	f.Client, f.Worker, f.Share = heaviest(clients), heaviest(workers), ratio(f.Tokens, v.whole.totals.prompt)
	return f
}

func heaviest(tokens map[string]int64) (name string) {
	most := int64(0)
	for _, other := range slices.Sorted(maps.Keys(tokens)) {
		if tokens[other] > most {
			name, most = other, tokens[other]
		}
	}
	return name
}

// volatileFindings gives one for each value that costs one client enough, and
// then one for each part in which the remaining changes add up to enough.
func (v *view) volatileFindings(tallies []tally) (findings []Finding) {
	slices.SortFunc(tallies, func(a, b tally) int {
		return cmp.Or(cmp.Compare(b.tokens, a.tokens), cmp.Compare(a.client, b.client), cmp.Compare(a.block, b.block),
			cmp.Compare(a.part.Message, b.part.Message), cmp.Compare(a.part.Role, b.part.Role))
	})
	var scattered [][]tally
	byPart := make(map[history.Part]int)
	for _, value := range groupByValue(tallies) {
		if f, ok := v.volatileFinding(value, minVolatileShare); ok && !value[0].unnamed {
			findings = append(findings, f)
			continue
		}
		i, known := byPart[value[0].part]
		if !known {
			i, scattered = len(scattered), append(scattered, nil)
			byPart[value[0].part] = i
		}
		scattered[i] = append(scattered[i], value...)
	}
	for _, part := range scattered {
		if f, ok := v.volatileFinding(part, minScatteredShare); ok {
			findings = append(findings, f)
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.Tokens, a.Tokens) })
	return findings[:min(len(findings), maxVolatileFindings)]
}

// groupByValue joins each tally to an earlier one of its client and part that is close by.
// Tools in another order differ all over, so there any distance will do (TestReorderedToolsAreOneFindingAndAFewTenantsNone).
func groupByValue(tallies []tally) (values [][]tally) {
	places := make(map[source]int)
	for _, t := range tallies {
		if t.part.Role == history.ToolsRole {
			t.block = 0
		}
		if i, ok := places[t.source]; ok {
			values[i] = append(values[i], t)
			continue
		}
		near := t.source
		for near.block = t.block - sameValueBlocks; near.block <= t.block+sameValueBlocks; near.block++ {
			if _, taken := places[near]; !taken {
				places[near] = len(values)
			}
		}
		values = append(values, []tally{t})
	}
	return values
}

// volatileFinding takes its position from the first tally.
func (v *view) volatileFinding(tallies []tally, minShare float64) (Finding, bool) {
	f, first := v.finding(VolatilePrefix, tallies), &tallies[0]
	if f.Requests < minRequests || f.Share < minShare || f.Requests < minOwnChanges && f.Share < minScatteredShare {
		return Finding{}, false
	}
	f.PositionTokens, f.Part = new(first.position()), partOf(first.part)

	who := clientName(f.Client)
	if slices.ContainsFunc(tallies, func(t tally) bool { return t.client != f.Client }) {
		who += " and other clients"
	}
	f.Summary = fmt.Sprintf("Prompts from %s change %s, and then repeat earlier text. That cost %s.", who, placeOf(*f.PositionTokens, f.Part), costOf(&f))
	f.Advice = v.adviceFor(VolatilePrefix)
	if first.part.Role == history.ToolsRole {
		f.Advice = "Send the tools, and the keys within them, in one fixed order, and keep changing values out of their descriptions."
	}
	if first.billingLine {
		f.Summary += " They open with Claude Code's billing line, x-anthropic-billing-header, whose value changes."
		f.Advice = "Start the router with --drop-billing-line, or set CLAUDE_CODE_ATTRIBUTION_HEADER=0 where Claude Code runs."
	}
	return f, true
}

func (v *view) describe(f *Finding) {
	cost := fmt.Sprintf("That cost %s, the most for %s.", costOf(f), clientName(f.Client))
	saving := fmt.Sprintf("A fix would save about %s, the most for %s.", costOf(f), clientName(f.Client))
	if r, prompt := f.Saving, v.whole.totals.prompt; r != nil {
		saving = fmt.Sprintf("The saving can be told only roughly: a fix would save from %s to %s tokens, %s to %s of all prompt tokens, the most for %s.",
			Count(r.LowTokens), Count(r.HighTokens), Percent(ratio(r.LowTokens, prompt)), Percent(ratio(r.HighTokens, prompt)), clientName(f.Client))
	}
	f.Advice = v.adviceFor(f.Cause)
	switch f.Cause {
	case Evicted:
		f.Summary = "Prompts came back after the workers had dropped them. " + cost
		if sizes := v.cacheSizes(); v.setup.CacheOn != "" {
			return
		} else if v.droppedEarly() {
			f.Advice = "They were dropped sooner than the cache's size explains. Look for restarts, flushes, removed workers, and memory that running requests fill."
		} else if len(sizes) > 0 {
			f.Summary += fmt.Sprintf(" Twice the cache would take the hit rate from %s to about %s, and four times to %s.",
				Percent(sizes[1].HitRate), Percent(sizes[2].HitRate), Percent(sizes[3].HitRate))
		}
	case RoutedAway:
		f.Summary = "Requests went to another worker than the one that held their prompt. " + cost
	case StaleIndex:
		f.Summary = fmt.Sprintf("Workers, most of all %s, no longer held what the router expected. %s", f.Worker, cost)
	case LostWorker:
		f.Summary = fmt.Sprintf("Prompts were computed again because the worker that held them, most of all %s, was out, restarted or removed. %s", f.Worker, cost)
	case Reordered:
		f.Summary = "Prompts have the same documents, or other pieces of text, in a changing order. " + saving
	case DroppedTurns:
		f.Summary = "Chats drop or shorten their oldest turns as they grow, so all the later ones are computed again. " + saving
	case RewrittenHistory:
		f.Summary = "Chats come back with an earlier answer or turn changed, by the client or the chat template, so all from there on is computed again. " + saving
	case FirstSeen, VolatilePrefix:
	}
}

func costOf(f *Finding) string {
	return fmt.Sprintf("%s tokens in %s requests, %s of all prompt tokens", Count(f.Tokens), Count(f.Requests), Percent(f.Share))
}
