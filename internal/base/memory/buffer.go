package memory

import (
	"context"
	"errors"
	"math/bits"
	"time"
)

const (
	// SmallBytes is the size up to which a buffer is never refused, so that a
	// request which has been let in can always move on.
	SmallBytes = 4 << 10

	growInterval = 20 * time.Millisecond
)

// ErrFull says that the budget cannot make room.
var ErrFull = errors.New("the memory budget is full")

// A Buffer is bytes whose capacity counts against an account until Release.
type Buffer struct {
	Account *Account
	// Floor raises SmallBytes for this buffer.
	Floor int
	// Bytes may be resliced from its start, but must not outgrow its capacity.
	Bytes []byte
	block *[]byte
	// borrowed is the part of the capacity that is beyond the budget.
	borrowed int
}

// Grow makes the capacity at least size, or reports false and changes nothing.
func (b *Buffer) Grow(size int) bool {
	held := cap(b.Bytes)
	if size <= held {
		return true
	}
	rounded := 1 << bits.Len(uint(size-1))
	switch {
	case size <= max(SmallBytes, b.Floor):
		b.Account.Force(int64(rounded - held))
		size = rounded
	case rounded <= 1<<maxPooledShift && b.Account.Take(int64(rounded-held)):
		size = rounded
	case !b.Account.Take(int64(size - held)):
		return false
	}
	b.moveTo(b.Account.budget.newBlock(size))
	return true
}

// AwaitGrowth is Grow for one that cannot do without. It returns ErrFull or the cause of ctx's end.
func (b *Buffer) AwaitGrowth(ctx context.Context, size int) error {
	for !b.Grow(size) {
		more := size - cap(b.Bytes)
		lent, err := b.Account.borrow(int64(more))
		if err != nil {
			return err
		}
		if lent {
			b.borrowed += more
			b.moveTo(b.Account.budget.newBlock(size))
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(growInterval):
		}
	}
	return nil
}

// Shrink gives back what AwaitGrowth took beyond the budget, if the bytes fit without it.
func (b *Buffer) Shrink() {
	if size := cap(b.Bytes) - b.borrowed; b.borrowed > 0 && len(b.Bytes) <= size {
		b.moveTo(b.Account.budget.newBlock(size))
		b.repay()
	}
}

// Room returns the capacity that is not in use.
func (b *Buffer) Room() []byte { return b.Bytes[len(b.Bytes):cap(b.Bytes)] }

// Release may be called more than once. The bytes must not be used after it.
func (b *Buffer) Release() {
	if b.block != nil {
		b.Account.Give(int64(cap(b.Bytes) - b.borrowed))
		b.repay()
		b.Account.budget.recycle(b.block)
		b.Bytes, b.block = nil, nil
	}
}

func (b *Buffer) repay() {
	if b.borrowed > 0 {
		b.Account.repay(int64(b.borrowed))
		b.borrowed = 0
	}
}

func (b *Buffer) moveTo(block *[]byte) {
	b.Bytes = append((*block)[:0], b.Bytes...)
	b.Account.budget.recycle(b.block)
	b.block = block
}
