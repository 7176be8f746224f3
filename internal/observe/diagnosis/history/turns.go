package history

import (
	"slices"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

const (
	turnSlots = 1 << 16 // 2.25 MiB
	// A turn is also known by as many of its last questions as come to this (TestEachPlantedEditIsFound).
	minQuestionBytes, maxQuestions = 32, 3
)

// turns is a table of chats' latest prompts, by their last messages. The next prompt of a
// chat has those too, before the answer that it quotes, whatever it has done to the rest.
type turns [turnSlots]turn

type turn struct {
	tag uint32
	// startTag is that of the prompt's first blocks. They leave out the last, where a template opens the answer.
	startTag, blocks uint32
	lead             uint32
	messages         uint32
	// shared says that different prompts end alike, so that it cannot be told which one is continued (TestCleanTrafficHasNoChange).
	shared bool
	usage  Usage
}

// Usage is a worker's count for a prompt and its answer.
type Usage struct{ PromptTokens, OutputTokens int32 }

// A Turn names a prompt, for Answered. It is zero unless the prompt is a chat's.
type Turn [2]uint64

// turnOf has one key that outlasts a change to the last answer but one, and one that tells "go on" from "go on".
func turnOf(partition uint64, messages []record.Message) (keys Turn) {
	last := len(messages) - 1
	if last < 0 {
		return keys
	}
	keys[0] = blockkey.Chain(blockkey.Chain(partition, messages[last].Hash), messages[max(0, last-1)].Hash)
	key, bytes, questions := ^partition, 0, 0
	for i := last; i >= 0 && bytes < minQuestionBytes && questions < maxQuestions; i-- {
		if m := &messages[i]; m.Role != assistantRole && !isLead(m) {
			key, bytes, questions = blockkey.Chain(key, m.Hash), bytes+m.Bytes, questions+1
		}
	}
	if questions > 0 {
		keys[1] = key
	}
	return keys
}

func (t *turns) get(key uint64) *turn {
	if slot := &t[key%turnSlots]; key != 0 && slot.tag == tagOf(key) {
		return slot
	}
	return nil
}

func (t *turns) add(p *prompt, quotesAnswer bool) Turn {
	keys, blocks := turnOf(p.Partition, p.Messages), max(0, len(p.Keys)-1)
	if !quotesAnswer && len(p.Messages) > 1 { // nothing can be done to a history yet, so save the second miss in the processor's cache
		keys[1] = 0
	}
	added := turn{startTag: tagOf(p.key(blocks)), blocks: uint32(blocks), lead: p.lead(), messages: uint32(len(p.Messages))} //nolint:gosec // a body has fewer bytes than that
	for _, key := range keys {
		if key != 0 {
			before := t.get(key)
			added.tag, added.shared = tagOf(key), before != nil && (before.shared || before.startTag != added.startTag)
			t[key%turnSlots] = added
		}
	}
	return keys
}

// before returns the prompt that drew the answer at this message, or nil.
func (t *turns) before(p *prompt, answer int) *turn {
	for _, key := range turnOf(p.Partition, p.Messages[:answer]) {
		if found := t.get(key); found != nil && (!found.shared || found.leadsTo(p)) {
			return found
		}
	}
	return nil
}

// leadsTo reports whether the prompt only adds to this one.
func (t *turn) leadsTo(p *prompt) bool {
	return int(t.blocks) <= len(p.Keys) && tagOf(p.key(int(t.blocks))) == t.startTag
}

// Answered notes the worker's count for a prompt that has been compared.
func (h *History) Answered(keys Turn, usage Usage) {
	if keys == (Turn{}) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if found := h.turns.get(key); found != nil {
			found.usage = usage
		}
	}
}

// A quote is the last answer in a chat.
type quote struct {
	// message is its first, or zero if there is none. The offsets are about right.
	message, start, end int
}

func lastAnswer(p *prompt) (q quote) {
	after := len(p.Messages) - 1
	for after > 0 && p.Messages[after-1].Role != assistantRole {
		after--
	}
	if after <= 1 {
		return q
	}
	l, start := layoutOf(p), float64(p.Bytes)
	for i := range slices.Backward(p.Messages) {
		if i < after && p.Messages[i].Role != assistantRole {
			break
		}
		if start -= l.size(i); i == after {
			q.end = max(0, int(start))
		}
		q.message, q.start = i, max(0, int(start))
	}
	return q
}

// editOf names what a prompt has done to the earlier one of its chat, though it has the same system prompt and tools.
// Dropping much at once is the cure for dropping a little each time, and so is no edit (TestCleanTrafficHasNoChange).
func editOf(p *prompt, earlier *turn, answer quote) Kind {
	dropped, added := int(earlier.messages)-answer.message, len(p.Messages)-answer.message
	switch {
	case dropped <= 0:
		return Rewritten
	case dropped > 2*added && 5*dropped >= 2*int(earlier.messages):
		return NoChange
	}
	return Dropped
}
