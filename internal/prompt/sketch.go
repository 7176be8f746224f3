package prompt

import (
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// Only the ends of a long message are hashed, to save a second pass over the chat. A system prompt is hashed whole.
// Wherever a message stands, its hash is the same.
const hashedEndBytes = 64

// MakeSketches makes Read fill in Request.Sketch. Call it before any Read.
func (r *Reader) MakeSketches() { r.makesSketches = true }

// sketch takes the bytes that request.Prompt was hashed from. The chat may be nil.
func (r *Reader) sketch(w *workspace, request *Request, c *chat, partition, content []byte) *record.Sketch {
	s := &record.Sketch{Bytes: len(content), Tokens: request.Prompt.Tokens(), OfBytes: request.Basis == Bytes, Partition: xxhash.Sum64(partition)}
	content = content[:min(len(content), record.MaxSketchBlocks*BlockBytes)]
	keys := index.KeysOf(request.Prompt)
	s.Keys = keys[:min(len(keys), len(content)/BlockBytes)]
	if c != nil {
		s.Messages, s.Tools = sketchMessages(c), sketchTools(c, w.fields.raw(fieldTools))
		s.BillingLine = c.opensWithBillingLine()
	}
	s.Digest = record.NewDigest(content[:min(len(content), s.BytesToDigest())], s.OfBytes)
	return s
}

// sketchBytes leaves out the keys, which are the prompt's own.
func sketchBytes(s *record.Sketch) int {
	if s == nil {
		return 0
	}
	return len(s.Digest) + int(unsafe.Sizeof(record.Message{}))*len(s.Messages)
}

func sketchMessages(c *chat) []record.Message {
	messages := make([]record.Message, len(c.messages))
	for i := range messages {
		m := &c.messages[i]
		messages[i] = sketchMessage(m, m.role == roleSystem || m.role == roleDeveloper)
	}
	return messages
}

func sketchMessage(m *message, whole bool) record.Message {
	s := record.Message{Role: "other"}
	// The message's own role lies in the body, and may be anything.
	for _, role := range [...]string{roleUser, roleAssistant, roleTool, roleSystem, roleDeveloper} {
		if m.role == role {
			s.Role = role
		}
	}
	hash := func(text string) {
		if !whole && len(text) > 2*hashedEndBytes {
			s.Hash = blockkey.Chain(s.Hash+uint64(len(text)), xxhash.Sum64String(text[:hashedEndBytes]))
			text = text[len(text)-hashedEndBytes:]
		}
		if text != "" {
			s.Hash = blockkey.Chain(s.Hash, xxhash.Sum64String(text))
		}
	}
	s.Bytes = len(m.content.text)
	for _, text := range [...]string{m.content.text, m.name.Text, m.toolCallID.Text, m.reasoning.Text} {
		hash(text)
	}
	for i := range m.content.parts {
		p := &m.content.parts[i]
		s.Bytes, s.Hash = s.Bytes+len(p.text), s.Hash+p.hash
		hash(p.text)
	}
	for i := range m.calls {
		call := &m.calls[i]
		s.Bytes += len(call.arguments.Text)
		hash(call.arguments.Text)
		hash(call.id.Text)
	}
	return s
}

// sketchTools knows a set by its names and its length, which no reordering changes.
func sketchTools(c *chat, json string) record.Tools {
	if len(c.tools) == 0 || json == "" {
		return record.Tools{}
	}
	var names uint64
	for _, tool := range c.tools {
		names += xxhash.Sum64String(tool.Get("function").Get("name").Str())
	}
	return record.Tools{Bytes: len(json), SetHash: blockkey.Chain(names, uint64(len(json))), Hash: xxhash.Sum64String(json)}
}
