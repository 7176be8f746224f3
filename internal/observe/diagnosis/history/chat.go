package history

import "github.com/warmpath/warmpath/internal/observe/record"

// A Chat gives the parts of a prompt, as the client sent them.
type Chat interface {
	// Messages is at least 1.
	Messages() int
	// Role is one of a few fixed words.
	Role(message int) string
	MessageBytes(message int) int
	MessageHash(message int) uint64
	ToolsBytes() int
	// ToolHashes are zero without tools. Only spelling depends on their order, or that of their keys.
	ToolHashes() (set, spelling uint64)
}

const (
	// framingBytes stands for what a template puts around a message.
	framingBytes = 16
	// maxComparedMessages bounds those that are hashed for one prompt.
	maxComparedMessages = 32
)

// A layout guesses where parts lie in a prompt's content from their sizes,
// with the tools first. Only a template knows for certain.
type layout struct {
	Chat
	scale float64
}

func layoutOf(p *Prompt) layout {
	total := p.Chat.ToolsBytes()
	for i := range p.Chat.Messages() {
		total += p.Chat.MessageBytes(i) + framingBytes
	}
	return layout{p.Chat, float64(len(p.Content)) / float64(total)}
}

// slack is how wrong a layout may be about an offset.
func slack(offset int) int { return offset/8 + block }

func (l layout) toolsSize() float64 { return l.scale * float64(l.ToolsBytes()) }

func (l layout) size(message int) float64 {
	return l.scale * float64(l.MessageBytes(message)+framingBytes)
}

func (l layout) hasSystem() bool { return l.Role(0) == "system" || l.Role(0) == "developer" }

// leadEnd is the end of the tools and the system prompt.
func (l layout) leadEnd() int {
	if l.hasSystem() {
		return int(l.toolsSize() + l.size(0))
	}
	return int(l.toolsSize())
}

// changedMessage notes the messages that may lie in the block at an offset, and
// returns the first that is new after this start. The last needs no hash.
func (h *History) changedMessage(l layout, start uint64, from int) record.Part {
	changed, end := -1, l.toolsSize()
	for i, compared := 0, 0; ; i++ {
		end += l.size(i)
		last := i == l.Messages()-1 || int(end) > from+block+slack(from) || compared == maxComparedMessages
		if !last && int(end) < from-slack(from) {
			continue
		}
		if compared++; (last || !h.marks.note(start+uint64(i), l.MessageHash(i))) && changed < 0 {
			changed = i
		}
		if last {
			return record.Part{Role: l.Role(changed), Message: changed}
		}
	}
}

// lastAnswer returns about where the last quoted answer starts, or zero.
func lastAnswer(p *Prompt) int {
	answer := p.Chat.Messages() - 2
	for answer >= 0 && p.Chat.Role(answer) != "assistant" {
		answer--
	}
	if answer < 0 {
		return 0
	}
	l, start := layoutOf(p), float64(len(p.Content))
	for i := answer; i < l.Messages(); i++ {
		start -= l.size(i)
	}
	return max(0, int(start))
}
