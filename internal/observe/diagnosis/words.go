package diagnosis

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
)

// Count writes a number that is not negative with commas, as the sentences here do.
func Count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Percent writes a share, as the sentences here do.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func duration(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1f ms", 1000*seconds)
	case d < time.Second:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// clientName quotes the client's own text, which also escapes what a terminal would obey.
func clientName(client string) string {
	if client == "" {
		return "a client with no name"
	}
	return strconv.Quote(client)
}

func partOf(part history.Part) *Part {
	switch part.Role {
	case "":
		return nil
	case history.ToolsRole:
		return &Part{Role: part.Role}
	}
	return &Part{Role: part.Role, Message: &part.Message}
}

func placeOf(position int, part *Part) string {
	place := "near token " + Count(int64(position))
	switch {
	case part == nil:
		return place
	case part.Message == nil:
		return place + ", in the tools"
	}
	return fmt.Sprintf("%s, in message %d (%s)", place, *part.Message, part.Role)
}

// inWords lists items as a sentence does.
func inWords(items []string, conjunction string) string {
	last := len(items) - 1
	if last < 2 {
		return strings.Join(items, " "+conjunction+" ")
	}
	return strings.Join(items[:last], ", ") + ", " + conjunction + " " + items[last]
}

// Meaning completes a sentence that starts with a number of tokens.
func (c Cause) Meaning() string { return causeWords[c].meaning }

// causeWords leaves out the advice that depends on the fleet.
var causeWords = map[Cause]struct{ meaning, title, advice string }{
	FirstSeen:  {meaning: "were sent for the first time"},
	Evicted:    {meaning: "were sent before, but no worker held them any more", title: "Prompts are evicted before they return"},
	RoutedAway: {meaning: "were held by another worker", title: "Requests miss the worker that has their prompt"},
	StaleIndex: {meaning: "were expected on the worker, but were gone", title: "Workers lose their caches unseen"},
	LostWorker: {
		"were held by a worker that was out, restarted or removed", "A worker's cache was lost",
		"This passes as the caches refill. If the worker did not leave by plan, find out why from its log.",
	},
	VolatilePrefix: {
		"repeat earlier text after a value that changed", "A changing value spoils the cache",
		"Move the value that changes, such as a timestamp or an id, to the end of the prompt, or leave it out.",
	},
	Reordered: {
		"repeat earlier text in another order", "Documents in a changing order spoil the cache",
		"Send the documents in one fixed order, such as by id or the most used first, and ahead of what is new in each request.",
	},
	DroppedTurns: {
		"repeat a chat's history after older turns were dropped", "Dropping old turns spoils the cache",
		"Keep the history whole until it nears the context limit, and then drop half of it or more at once.",
	},
	RewrittenHistory: {
		"follow an earlier turn that was rewritten", "Rewriting earlier turns spoils the cache",
		"Send earlier answers and tool results back unchanged, with any reasoning. If the client does, the chat template changes them: look for its option to keep reasoning.",
	},
}
