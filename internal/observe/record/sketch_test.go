package record

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAWindowHasTheLowBitsOfItsContent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.SliceOfN(rapid.Byte(), WindowBytes, 300).Draw(t, "content")
		size := rapid.SampledFrom([]int{1, 4}).Draw(t, "bytes in a unit")
		offset := rapid.IntRange(0, len(content)-WindowBytes).Draw(t, "offset") / size * size
		var want uint64
		for i := 0; i < WindowBytes; i += size {
			want |= uint64(content[offset+i]) & (1<<size - 1) << i
		}
		if got := NewDigest(content, size == 1).Window(offset); got != want {
			t.Fatalf("got %064b, want %064b", got, want)
		}
	})
}
