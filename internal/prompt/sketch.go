package prompt

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// MakeSketches makes Read fill in Request.Sketch. Call it before any Read.
func (r *Reader) MakeSketches() { r.history = new(history.History) }

// MakeThoroughSketches is like MakeSketches, but samples nothing to save time.
func (r *Reader) MakeThoroughSketches() { r.history = &history.History{Thorough: true} }

// sketch takes the bytes that request.Prompt was hashed from.
func (r *Reader) sketch(w *workspace, route Route, request *Request, c *chat, partition, content []byte) {
	if r.history == nil || route == CountTokens {
		return
	}
	p := history.Prompt{Hashed: request.Prompt, Partition: partition, Content: content, OfBytes: request.Basis == Bytes}
	if c != nil {
		w.outline = outline{chat: c}
		if len(c.tools) > 0 {
			w.outline.toolsJSON = w.fields.raw(fieldTools)
		}
		p.Chat = &w.outline
	}
	request.Sketch = r.history.Sketch(time.Now(), &p)
}

// An outline shows a chat to package history.
type outline struct {
	chat      *chat
	toolsJSON string
}

func (o *outline) Messages() int { return len(o.chat.messages) }

func (o *outline) Role(message int) string {
	// The chat's own string lies in the body, and may be anything.
	for _, role := range [...]string{roleUser, roleAssistant, roleTool, roleSystem, roleDeveloper} {
		if o.chat.messages[message].role == role {
			return role
		}
	}
	return "other"
}

func (o *outline) MessageBytes(message int) int {
	m := &o.chat.messages[message]
	size := len(m.content.text)
	for i := range m.content.parts {
		size += len(m.content.parts[i].text)
	}
	for i := range m.calls {
		size += len(m.calls[i].arguments.Text)
	}
	return size
}

func (o *outline) MessageHash(message int) uint64 {
	m := &o.chat.messages[message]
	hash := xxhash.Sum64String(m.content.text)
	for _, text := range [...]string{m.name.Text, m.toolCallID.Text, m.reasoning.Text} {
		if text != "" {
			hash = hashMore(hash, text)
		}
	}
	for _, p := range m.content.parts {
		hash = hashMore(hash+p.hash, p.text)
	}
	for _, call := range m.calls {
		hash = hashMore(hash+hashValue(call.arguments), call.id.Text)
	}
	return hash
}

func (o *outline) ToolsBytes() int { return len(o.toolsJSON) }

// ToolHashes knows a set by its names and its length, which no reordering changes.
func (o *outline) ToolHashes() (set, spelling uint64) {
	if o.toolsJSON == "" {
		return 0, 0
	}
	for _, tool := range o.chat.tools {
		set += xxhash.Sum64String(tool.Get("function").Get("name").Str())
	}
	return blockkey.Chain(set, uint64(len(o.toolsJSON))) | 1, xxhash.Sum64String(o.toolsJSON)
}
