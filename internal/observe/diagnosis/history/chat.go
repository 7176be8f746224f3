package history

import (
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

const assistantRole = "assistant"

// maxComparedMessages bounds those that are looked up for one prompt.
const maxComparedMessages = 32

// A layout guesses where a chat's parts lie in its content from their sizes,
// with the tools first. Only a template knows for certain.
type layout struct {
	*prompt
	scale float64
}

func layoutOf(p *prompt) layout {
	total := p.Tools.Bytes
	for i := range p.Messages {
		total += p.Messages[i].Bytes
	}
	return layout{p, float64(p.Bytes) / float64(max(1, total))}
}

// slack is how wrong a layout may be about an offset (TestAMessageIsNamedThoughTheTemplateMovesIt).
func slack(offset int) int { return offset/8 + block }

func (l layout) toolsSize() float64 { return l.scale * float64(l.Tools.Bytes) }

func (l layout) size(message int) float64 {
	return l.scale * float64(l.Messages[message].Bytes)
}

func isLead(m *record.Message) bool { return m.Role == "system" || m.Role == "developer" }

func (p *prompt) hasSystem() bool { return len(p.Messages) > 0 && isLead(&p.Messages[0]) }

// lead tags the tools and the system prompt.
func (p *prompt) lead() uint32 {
	if p.hasSystem() {
		return tagOf(blockkey.Chain(p.Tools.Hash, p.Messages[0].Hash))
	}
	return tagOf(p.Tools.Hash)
}

// leadEnd is the end of the tools and the system prompt.
func (l layout) leadEnd() int {
	if l.hasSystem() {
		return int(l.toolsSize() + l.size(0))
	}
	return int(l.toolsSize())
}

// changedPart notes the parts around the change, and returns the first that is new. If that is the same
// tools as before in another order, it also returns a key for them and what comes before them.
func (s *search) changedPart() (part Part, toolsKey uint64) {
	if len(s.Messages) == 0 {
		return Part{}, 0
	}
	l, root := layoutOf(s.prompt), s.Partition
	part = s.changedMessage(l)
	if s.Tools.Bytes == 0 || s.from >= l.leadEnd()+slack(s.from) || s.marks.note(root, s.Tools.Hash) {
		return part, 0
	}
	sameSet, key := s.marks.note(root, s.Tools.SetHash), blockkey.Chain(root, s.Tools.SetHash)
	if l.hasSystem() {
		// Templates put the system prompt before the tools. If it is new, their order is not to blame (TestANewSystemPromptComesBeforeTheTools).
		if !s.marks.note(root, s.Messages[0].Hash) {
			return part, 0
		}
		key = blockkey.Chain(key, s.Messages[0].Hash)
	}
	if !sameSet { // other tools are new text (TestOnlyTheSameLargeToolsAreReordered)
		key = 0
	}
	return Part{Role: ToolsRole}, key
}

// changedMessage notes the messages that may lie in the block of the change, and returns the first that is new after
// this start. A long message's hash may cover only its ends, so if none is new, the layout decides (TestALateMessageIsNamed).
func (s *search) changedMessage(l layout) Part {
	changed, guess, compared := -1, 0, 0
	start := l.toolsSize()
	for i := range s.Messages {
		if i > 0 && int(start) > s.from+block+slack(s.from) || compared == maxComparedMessages {
			break
		}
		if int(start) <= s.from+block/2 {
			guess = i
		}
		start += l.size(i)
		if int(start) < s.from-slack(s.from) {
			continue
		}
		compared++
		if !s.marks.note(s.start+uint64(1+i), s.Messages[i].Hash) && changed < 0 {
			changed = i
		}
	}
	if changed < 0 {
		changed = guess
	}
	return Part{Role: s.Messages[changed].Role, Message: changed}
}
