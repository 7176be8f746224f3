package memory

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestBuffersKeepTheirBytesAndTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit, buffers = 1 << 20, 6
		budget := NewBudget(limit)
		var held [buffers]Buffer
		var wanted [buffers][]byte
		for i := range held {
			held[i].Account = new(budget.Open(uint64(i % 3)))
		}
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			i := rapid.IntRange(0, buffers-1).Draw(t, "buffer")
			size := rapid.IntRange(0, limit).Draw(t, "size, or 0 to release")
			switch b := &held[i]; {
			case size == 0:
				b.Release()
				wanted[i] = nil
			case b.Grow(size):
				more := bytes.Repeat([]byte{byte(size)}, max(0, size-len(b.Bytes)))
				b.Bytes, wanted[i] = append(b.Bytes, more...), append(wanted[i], more...)
			case size <= SmallBytes:
				t.Fatalf("%d bytes were refused", size)
			}
			var total int64
			byClient := map[int]int64{}
			for i := range held {
				total, byClient[i%3] = total+int64(cap(held[i].Bytes)), byClient[i%3]+int64(cap(held[i].Bytes))
				if !bytes.Equal(held[i].Bytes, wanted[i]) || byClient[i%3] > budget.ClientLimit()+2*SmallBytes {
					t.Fatalf("buffer %d has lost its bytes, or its client holds %d", i, byClient[i%3])
				}
			}
			if budget.Used() != total || total > limit+buffers*SmallBytes {
				t.Fatalf("%d bytes are counted and %d held", budget.Used(), total)
			}
		}
		for i := range held {
			held[i].Account.Close()
		}
		if budget.Used() != 0 || len(budget.byClient) != 0 {
			t.Fatalf("%d bytes and %d clients are left", budget.Used(), len(budget.byClient))
		}
	})
}

func TestOneRequestAtATimeGoesOverTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		budget := NewBudget(limit)
		hog, first, second := budget.Open(1), Buffer{Account: new(budget.Open(2))}, Buffer{Account: new(budget.Open(3))}
		hog.Take(budget.ClientLimit())
		if err := first.AwaitGrowth(t.Context(), limit); !errors.Is(err, ErrFull) {
			t.Errorf("for more than can be lent: %v", err)
		}
		if err := first.AwaitGrowth(t.Context(), limit/2); err != nil {
			t.Errorf("for the first: %v", err)
		}
		if newcomer := budget.Open(4); !newcomer.Take(limit / 16) {
			t.Error("the debt keeps another client out")
		}
		brief, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := second.AwaitGrowth(brief, limit/2); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("for the second: %v", err)
		}
		first.Shrink()
		if err := second.AwaitGrowth(t.Context(), limit/2); err != nil {
			t.Errorf("once the first has shrunk: %v", err)
		}
		second.Release()
		if want := budget.ClientLimit() + limit/16; budget.Used() != want {
			t.Errorf("%d bytes are held, want %d", budget.Used(), want)
		}
	})
}

func TestTheDefaultBudgetFollowsTheContainer(t *testing.T) {
	const gib = 1 << 30
	for _, test := range []struct{ container, body, want int64 }{{0, gib / 2, 2 * gib}, {0, 3 * gib, 6 * gib}, {gib, gib / 2, gib / 4}, {64 * gib, gib / 2, 16 * gib}} {
		if got := DefaultBudget(test.container, test.body); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestReservationsWaitForOneAnotherAndLeaveRoomForRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		budget, began := NewBudget(limit), time.Now()
		if budget.Reserve(limit/2+1, time.Now().Add(time.Hour)) || !budget.Reserve(limit/2, time.Now()) || time.Since(began) > 0 {
			t.Error("half of the budget is not the most that is reserved, at once")
		}
		time.AfterFunc(time.Second, func() { budget.Unreserve(limit / 2) })
		if !budget.Reserve(limit/2, time.Now().Add(time.Hour)) {
			t.Error("a reservation did not wait for the one before")
		}
		if request := budget.Open(1); !request.Take(limit / 3) {
			t.Error("a request was turned away")
		}
	})
}
