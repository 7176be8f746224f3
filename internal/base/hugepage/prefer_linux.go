package hugepage

import "golang.org/x/sys/unix"

// prefer may fail, since small pages are only slower.
func prefer(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(memory, unix.MADV_COLLAPSE) // the heap may have used this memory before
}
