package memory

import (
	"context"
	"errors"
	"math/bits"
	"sync"
	"time"
)

const (
	// SmallBytes is the size up to which a buffer is never refused, so that a
	// request which has been let in can always move on.
	SmallBytes = 4 << 10
	// Buffers of up to 1<<maxPooledShift bytes are reused.
	maxPooledShift = 22

	growPatience = 30 * time.Second
	growInterval = 20 * time.Millisecond
)

// ErrFull says that the budget had no room in time.
var ErrFull = errors.New("the memory budget is full")

var blocks [maxPooledShift + 1]sync.Pool

// A Buffer is bytes whose capacity counts against an account until Release.
type Buffer struct {
	Account *Account
	// Bytes may be resliced from its start, but must not outgrow its capacity.
	Bytes []byte
	block *[]byte
}

// Grow makes the capacity at least size, or reports false and changes nothing.
func (b *Buffer) Grow(size int) bool {
	held := cap(b.Bytes)
	if size <= held {
		return true
	}
	shift := bits.Len(uint(size - 1))
	var block *[]byte
	switch {
	case size <= SmallBytes:
		b.Account.force(int64(1<<shift - held))
		block = pooledBlock(shift)
	case shift <= maxPooledShift && b.Account.Take(int64(1<<shift-held)):
		block = pooledBlock(shift)
	case b.Account.Take(int64(size - held)):
		b.Account.budget.makeRoom()
		block = new(make([]byte, size))
	default:
		return false
	}
	b.Bytes = append((*block)[:0], b.Bytes...)
	b.recycle()
	b.block = block
	return true
}

// AwaitGrowth is Grow for one that cannot do without. It returns ErrFull or the cause of ctx's end.
func (b *Buffer) AwaitGrowth(ctx context.Context, size int) error {
	for waited := time.Duration(0); !b.Grow(size); waited += growInterval {
		if waited >= growPatience || int64(size) > b.Account.budget.ClientLimit() {
			return ErrFull
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(growInterval):
		}
	}
	return nil
}

// Room returns the capacity that is not in use.
func (b *Buffer) Room() []byte { return b.Bytes[len(b.Bytes):cap(b.Bytes)] }

// Release may be called more than once. The bytes must not be used after it.
func (b *Buffer) Release() {
	if b.block != nil {
		b.Account.Give(int64(cap(b.Bytes)))
		b.recycle()
		b.Bytes = nil
	}
}

func pooledBlock(shift int) *[]byte {
	if block, ok := blocks[shift].Get().(*[]byte); ok {
		return block
	}
	return new(make([]byte, 1<<shift))
}

func (b *Buffer) recycle() {
	if b.block == nil {
		return
	}
	if size := len(*b.block); size <= 1<<maxPooledShift && size&(size-1) == 0 {
		blocks[bits.TrailingZeros(uint(size))].Put(b.block)
	} else {
		b.Account.budget.discard(size)
	}
	b.block = nil
}
