package prompt

import (
	"bytes"
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// billingMark starts the line with which Claude Code opens its system prompt. The
// rest of that line differs between requests, so nothing after it is ever cached.
const billingMark = "x-anthropic-billing-header"

func isBillingLine(text string) bool { return strings.HasPrefix(text, billingMark) }

func (c *chat) opensWithBillingLine() bool {
	first := &c.messages[0]
	return first.role == roleSystem && (isBillingLine(first.content.text) || len(first.content.parts) > 0 && isBillingLine(first.content.parts[0].text))
}

// withoutBillingLines is what vLLM leaves of a system message.
func withoutBillingLines(c content) content {
	if !c.isList && !isBillingLine(c.text) {
		return c
	}
	parts := c.parts
	if !c.isList {
		parts = []part{textPart(c.text)}
	}
	kept := parts[:0]
	for _, p := range parts {
		if isBillingLine(p.text) {
			if _, p.text, _ = strings.Cut(p.text, "\n"); p.text == "" {
				continue
			}
		}
		kept = append(kept, p)
	}
	return listOf(kept)
}

// DropBillingLine takes Claude Code's billing line out of the system prompts in a
// chat's body. It writes white space over it, so the body keeps its length and its other bytes their places.
func DropBillingLine(route Route, body []byte) {
	isChat := route == Chat || route == Messages || route == CountTokens || route == Responses
	if !isChat || !bytes.Contains(body, view(`"`+billingMark)) {
		return
	}
	// The scans have passed each value before it is changed. What they cannot read is the worker's to refuse.
	json := unsafe.String(unsafe.SliceData(body), len(body))
	_ = pyjson.Members(json, func(key string, at pyjson.Span) {
		switch value := json[at.Start:at.End]; key {
		case "system", "instructions":
			blankBillingLines(value)
		case "messages", "input":
			_ = pyjson.Elements(value, func(message string) {
				if role := scalarMember(message, "role").Str(); role == roleSystem || role == roleDeveloper {
					blankBillingLines(rawMember(message, "content"))
				}
			})
		}
	})
}

// blankBillingLines takes the JSON of a text or of a list of parts, which must lie in a body's own memory.
func blankBillingLines(content string) {
	if !isArray(content) {
		blankBillingLine(content)
		return
	}
	var previous pyjson.Span
	anyKept := false
	_ = pyjson.ElementSpans(content, func(at pyjson.Span) {
		if !anyKept && previous.End > 0 { // a first part goes with the comma after it, so an only one stays
			blank(content[previous.Start:at.Start])
		}
		if isEmpty := blankBillingLine(rawMember(content[at.Start:at.End], "text")); !isEmpty {
			anyKept = true
		} else if anyKept {
			blank(content[previous.End:at.End])
		}
		previous = at
	})
}

// blankBillingLine moves the opening quote of a JSON string past that line, and reports whether nothing is left.
func blankBillingLine(json string) (isEmpty bool) {
	if !strings.HasPrefix(json, `"`+billingMark) {
		return false
	}
	rest := len(json) - 1
	for i := 1; i < rest; i++ {
		if json[i] == '\\' {
			if i++; json[i] == 'n' {
				rest = i + 1
			}
		}
	}
	blank(json[:rest-1])
	view(json)[rest-1] = '"'
	return rest == len(json)-1
}

func blank(json string) {
	for i := range len(json) {
		view(json)[i] = ' '
	}
}
