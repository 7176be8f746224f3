package relay

import (
	"net"
	"sync"
)

// gatheredBytes is the most that one TLS record holds. Up to here a copy costs less than writev.
const gatheredBytes = 16 << 10

var gatherBuffers = sync.Pool{New: func() any { return new([gatheredBytes]byte) }}

func size(pieces [][]byte) (bytes int) {
	for _, piece := range pieces {
		bytes += len(piece)
	}
	return bytes
}

// writeGathered hands write the pieces in parts of up to gatheredBytes, and uses them up.
func writeGathered(pieces *net.Buffers, write func(part []byte) error) error {
	buffer := gatherBuffers.Get().(*[gatheredBytes]byte)
	defer gatherBuffers.Put(buffer)
	for {
		n, _ := pieces.Read(buffer[:]) // its only error is the end
		if n == 0 {
			return nil
		}
		if err := write(buffer[:n]); err != nil {
			return err
		}
	}
}
