// Package hugepage allocates large tables that are read at random. On huge
// pages, each read is spared a walk of the page table.
package hugepage

import (
	"reflect"
	"unsafe"
)

const pageBytes = 2 << 20

// Make is like make, for a type that holds no pointers.
func Make[T any](n int) []T {
	size := n * int(reflect.TypeFor[T]().Size())
	if size < pageBytes {
		return make([]T, n)
	}
	memory := make([]byte, size+pageBytes)
	memory = memory[-uintptr(unsafe.Pointer(&memory[0]))%pageBytes:][:size]
	prefer(memory)
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), n)
}
