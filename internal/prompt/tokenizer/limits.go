package tokenizer

import "errors"

// Limits bound one call of EncodeWithin. The zero value bounds nothing.
type Limits struct {
	// Stop is called periodically during slow work. If it returns true, the call ends.
	Stop func() bool
	// IDs is the most ids that the result may have. A call can exceed it by one
	// word, or one segment, before it ends.
	IDs int
	// WorkingBytes bounds the memory for rewriting and merging one piece of the
	// text. Only text with no place to cut it takes much.
	WorkingBytes int
}

// The errors of a call that has reached its Limits.
var (
	ErrStopped  = errors.New("tokenizing was stopped")
	ErrTooLarge = errors.New("the text takes too much memory to tokenize")
)

const (
	// The slowest text, one endless word, takes about a microsecond a byte.
	slowBytesPerStopCheck = 16 << 10

	// Working memory for each byte of a piece. A rewrite can triple a text, and
	// its buffers grow as they fill. NFKC and NFKD can make it 11 times as long.
	mergeBytesPerByte         = 28
	rewriteBytesPerByte       = 16
	compatibilityBytesPerByte = 160
)

// A halt is a panic that ends every step at once, so that none caches the ids
// of half a piece.
type halt struct{ err error }

// spend counts slow work that is about to be done, and calls Stop at intervals.
func (e *encoding) spend(bytes int) {
	e.slowBytes += bytes
	if e.slowBytes < slowBytesPerStopCheck {
		return
	}
	e.slowBytes = 0
	if e.limits.Stop != nil && e.limits.Stop() {
		panic(halt{ErrStopped})
	}
}

// hold accounts for working memory that a step is about to take, until it calls release.
func (e *encoding) hold(bytes int) {
	e.heldBytes += bytes
	if exceeds(e.heldBytes, e.limits.WorkingBytes) || exceeds(len(e.ids), e.limits.IDs) {
		panic(halt{ErrTooLarge})
	}
}

func (e *encoding) release(bytes int) { e.heldBytes -= bytes }

func exceeds(n, limit int) bool { return limit != 0 && n > limit }

func recoverHalt(err *error) {
	switch cause := recover().(type) {
	case nil:
	case halt:
		*err = cause.err
	default:
		panic(cause)
	}
}
