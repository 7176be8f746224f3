package diagnosis

import (
	"fmt"
	"strconv"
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

// Meaning completes a sentence that starts with a number of tokens.
func (c Cause) Meaning() string {
	return map[Cause]string{
		FirstSeen:      "were sent for the first time",
		Evicted:        "were sent before, but no worker held them any more",
		RoutedAway:     "were held by another worker",
		StaleIndex:     "were expected on the worker, but were gone",
		VolatilePrefix: "repeat earlier text after a value that changed",
	}[c]
}
