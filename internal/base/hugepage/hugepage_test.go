package hugepage

import (
	"runtime"
	"slices"
	"testing"
	"unsafe"
)

func TestATableIsZeroAndAlignedAndOutlivesACollection(t *testing.T) {
	for _, n := range []int{0, 100, pageBytes / 8, pageBytes/8 + 1} {
		table := Make[uint64](n)
		if len(table) != n || slices.ContainsFunc(table, func(x uint64) bool { return x != 0 }) {
			t.Fatalf("a table of %d has %d items, or is not zero", n, len(table))
		}
		if n*8 < pageBytes {
			continue
		}
		table[n-1] = 7
		runtime.GC()
		Make[uint64](n)[n-1] = 8
		if offset := uintptr(unsafe.Pointer(&table[0])) % pageBytes; offset != 0 || table[n-1] != 7 {
			t.Errorf("a table of %d starts %d bytes into a page, and ends in %d", n, offset, table[n-1])
		}
	}
}
