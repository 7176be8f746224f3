package tokenizer

import "errors"

// ErrStopped says that EncodeUntil was told to stop.
var ErrStopped = errors.New("tokenizing was stopped")

// The slowest text, one endless word, takes about a microsecond a byte.
const slowBytesPerLook = 16 << 10

// stopped is a panic that ends every step at once, so that none caches the ids
// of half a piece.
type stopped struct{}

// spend accounts for slow work that is about to be done.
func (e *encoding) spend(bytes int) {
	if e.slowBytes += bytes; e.slowBytes < slowBytesPerLook {
		return
	}
	if e.slowBytes = 0; e.stop != nil && e.stop() {
		panic(stopped{})
	}
}

func recoverStop(err *error) {
	switch cause := recover(); cause.(type) {
	case nil:
	case stopped:
		*err = ErrStopped
	default:
		panic(cause)
	}
}
