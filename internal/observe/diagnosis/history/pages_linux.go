package history

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages saves a walk of the page table on each of the tables' random reads.
func (t *tables) preferHugePages() {
	memory := unsafe.Slice((*byte)(unsafe.Pointer(t)), unsafe.Sizeof(*t))
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages are only slower
}
