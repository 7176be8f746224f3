package engine

// A Tuner is an Engine that says what could be changed on a worker to make it faster.
type Tuner interface{ Tuning(*Info) Tuning }

// Tuning is in an engine's own terms. A field is empty if the worker has that already, or may have.
type Tuning struct {
	// MemoryFlag sizes the KV pool, and BatchFlag caps the requests that run at once.
	MemoryFlag, BatchFlag string
	// CompactFlag fits more tokens in the pool, and HostTierFlag keeps evicted ones in host memory.
	CompactFlag, HostTierFlag string
	// CacheOn completes "start the worker ..." for one whose prefix cache is off.
	CacheOn string
	// CanPair says that it can serve in a prefill/decode pair.
	CanPair bool
}
