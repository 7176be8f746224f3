package record

import "encoding/binary"

// A Sketch is what diagnosis needs to compare a prompt with others once its text
// is gone. It depends on the request's body alone. Its hashes have no key, so
// they could confirm a guessed prompt: never log or store them.
type Sketch struct {
	// Bytes is the size of the prompt's content: its token ids at four bytes
	// each or, if OfBytes, its text. Tokens is then an estimate.
	Bytes, Tokens int
	OfBytes       bool
	// Partition is a hash of what else keeps caches apart, such as the salt.
	Partition uint64
	// Keys[i] is the index's key for the first i+1 blocks. There are at most MaxSketchBlocks.
	Keys []uint64
	// Digest covers as much of the content as Keys could, up to BytesToDigest.
	Digest Digest

	// Messages is empty unless the prompt is a chat.
	Messages []Message
	Tools    Tools
	// BillingLine says that the chat opens with Claude Code's billing line.
	BillingLine bool

	// Comparison is diagnosis's own. If it is set, it has replaced Digest and Messages.
	Comparison any
}

// MaxSketchBlocks is a million tokens. It keeps one endless prompt from wiping out the history of all the others.
const MaxSketchBlocks = 1 << 14

// BytesToDigest leaves out most of a long chat's history. Changes there are found by its
// Messages, and reading it once more on every turn would be most of what diagnosis costs.
func (s *Sketch) BytesToDigest() int {
	const longChatMessages, historyBytes = 8, 32 << 10
	if len(s.Messages) < longChatMessages {
		return s.Bytes
	}
	total := s.Tools.Bytes
	for i := range s.Messages {
		total += s.Messages[i].Bytes
	}
	return int(float64(s.Bytes)*float64(s.Tools.Bytes+s.Messages[0].Bytes)/float64(max(1, total))) + historyBytes
}

// A Message is one message of a chat.
type Message struct {
	// Role is one of a few fixed words, never the client's own text.
	Role  string
	Bytes int
	Hash  uint64
}

// Tools are a chat's tools. They are zero if it has none.
type Tools struct {
	Bytes int
	// SetHash is the same in any order of the tools, or of their keys. Hash is not.
	SetHash, Hash uint64
}

// A Digest has one bit for each byte of a prompt's content: the lowest bit of a
// byte of text, or the lowest four of a token id. Unlike block keys, it still
// shows that two prompts go on alike after a value that differs, even in length.
type Digest []byte

// WindowBytes is the content that one Window stands for.
const WindowBytes = 64

// NewDigest takes content as Sketch.Bytes describes it.
func NewDigest(content []byte, ofBytes bool) Digest {
	// The product gathers the masked bits of eight bytes in its top byte.
	mask, gather := uint64(0x0000000f0000000f), uint64(1<<56|1<<28)
	if ofBytes {
		mask, gather = 0x0101010101010101, 0x0102040810204080
	}
	pack := func(eight []byte) byte { return byte((binary.LittleEndian.Uint64(eight) & mask) * gather >> 56) }

	digest := make(Digest, len(content)/8+9) // a Window may start at any offset
	out := digest
	for ; len(content) >= 64 && len(out) >= 8; content, out = content[64:], out[8:] {
		out[0], out[1], out[2], out[3] = pack(content[0:]), pack(content[8:]), pack(content[16:]), pack(content[24:])
		out[4], out[5], out[6], out[7] = pack(content[32:]), pack(content[40:]), pack(content[48:]), pack(content[56:])
	}
	var rest [64]byte
	for i := range (copy(rest[:], content) + 7) / 8 {
		out[i] = pack(rest[8*i:])
	}
	return digest
}

// Bytes is the content that it covers, rounded down to eight.
func (d Digest) Bytes() int { return 8 * max(0, len(d)-9) }

// Window returns the bits of the WindowBytes from an offset, the first byte's lowest.
func (d Digest) Window(offset int) uint64 {
	bytes, shift := d[offset>>3:][:9], offset&7
	return binary.LittleEndian.Uint64(bytes)>>shift | uint64(bytes[8])<<56<<(8-shift)
}
