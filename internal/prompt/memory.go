package prompt

import "bytes"

// A read is allowed memory by its body's size, and each stage takes its share
// before it allocates. When none is left, the prompt is matched on bytes. So
// the bound holds for any body, and need only be ample for those that models take.

// ReadingBytes returns the most memory that ReadContext holds at once for body,
// besides the body, the caches that have their own bounds, and what the chat
// template's own text takes.
func ReadingBytes(body []byte) int64 { return withTokens.of(body).total() }

// ReadingBytesWithoutTokens is like ReadingBytes, for ReadBytes.
func ReadingBytesWithoutTokens(body []byte) int64 { return withoutTokens.of(body).total() }

// A rate turns the size of a body, without its media, into an allowance.
type rate struct{ bytesPerByte, mostBytes int }

var (
	withTokens    = rate{bytesPerByte: 40, mostBytes: 256 << 20}
	withoutTokens = rate{bytesPerByte: 20, mostBytes: 128 << 20}
)

const (
	leastBytes = 512 << 10
	// A small body may be all short messages, which take the most for their size.
	denseBodyBytes, denseBytesPerByte = 64 << 10, 96

	// A body this large holds more text than is tokenized, even if most of it is
	// in \u escapes, or else is mostly something other than its first prompt.
	// It is allowed what a short prompt needs.
	hugeBodyBytes, hugeBodyAllowance = 4 * maxTokenizedBytes, 16 << 20

	// In a smaller body, looking for media would cost time and save little.
	searchedBodyBytes = 1 << 20
	leastMediumBytes  = 4 << 10
	// mostMediaBytes pays for the ids that stand for media.
	mostMediaBytes = 4 << 20
)

type allowance struct {
	text int
	// media is for copies of those that have escapes, as from encoders that write "\/".
	media int
}

func (a allowance) total() int64 { return int64(a.text) + int64(a.media) }

func (r rate) of(body []byte) allowance {
	var media, escaped int
	if len(body) > searchedBodyBytes {
		media, escaped = measureMedia(body)
	}
	size := len(body) - media
	if size > hugeBodyBytes {
		return allowance{hugeBodyAllowance, escaped}
	}
	text := leastBytes + min(size, denseBodyBytes)*denseBytesPerByte + size*r.bytesPerByte + min(media, mostMediaBytes)
	return allowance{min(text, r.mostBytes), escaped}
}

// measureMedia returns the bytes in long strings that are data URLs or members
// called "data", and how many of them are in strings with escapes. If it takes
// text for a medium, the prompt may be matched on bytes, but no bound is broken.
func measureMedia(body []byte) (media, escaped int) {
	for {
		_, rest, found := bytes.Cut(body, []byte(`"data`))
		if !found {
			return media, escaped
		}
		if member, ok := bytes.CutPrefix(rest, []byte(`":`)); ok {
			rest = bytes.TrimPrefix(bytes.TrimLeft(member, " "), []byte(`"`))
		}
		var text []byte
		text, body, _ = bytes.Cut(rest, []byte(`"`))
		// Base64 has no spaces, and prose has them.
		if len(text) < leastMediumBytes || bytes.IndexByte(text, ' ') >= 0 {
			continue
		}
		media += len(text)
		if bytes.IndexByte(text, '\\') >= 0 {
			escaped += len(text)
		}
	}
}

// allow divides an allowance among the stages of a read.
func (w *workspace) allow(a allowance) {
	// The byte form is the last resort, so its buffer is set aside, twice for when it moves.
	w.hashedBytes = min(a.text/16, maxTokenizedBytes)
	// Another sixteenth is for the request's names and ids, and for the byte form's keys.
	w.room = a.text - a.text/16 - 2*w.hashedBytes + a.media
}

// emptied returns s emptied, or a new slice if n items would not fit in it. The
// new one has space for the next turn of the same chat.
func emptied[T any](s []T, n int) []T {
	if n > cap(s) {
		return make([]T, 0, n+n/16)
	}
	return s[:0]
}
