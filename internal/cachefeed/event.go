// Package cachefeed reads and writes the events with which a worker says what its
// cache holds: MessagePack batches in a numbered stream over ZeroMQ. A Table turns
// them into the index's blocks. Publisher and Prompts are safe for concurrent use;
// nothing else here is.
package cachefeed

// Kind says what an Event did to the cache.
type Kind uint8

// The kinds of Event.
const (
	Stored Kind = iota + 1
	Removed
	// Cleared empties every medium. It is sent at start-up and by a flush.
	Cleared
)

// Medium is a tier of the cache. Each is stored to and removed from on its own.
type Medium uint8

// The media.
const (
	// Device is GPU memory, and what an event that names no medium means.
	Device Medium = iota
	// Host is the host's memory: HiCache's tier, or what vLLM offloads to.
	Host
	// Elsewhere is a disk, a shared pool, or a medium that is not known here.
	Elsewhere
)

// Event is one change to a cache.
type Event struct {
	Kind   Kind
	Medium Medium
	// Group numbers a set of layers with a cache of its own. All of vLLM's groups use the same hashes.
	Group uint16
	// Hashes name the pages stored, in the order of their tokens, or removed.
	Hashes []int64

	// The rest is for Stored only.

	// Parent names the page before the first. Without one, the pages begin a prompt.
	Parent    int64
	HasParent bool
	// Paired says that the worker uses EAGLE, which keys each position by its
	// token and the next. Tokens then has the first of each pair, and
	// Following is the second of the last.
	Paired    bool
	Following uint32
	// Tokens has exactly PageTokens for each of Hashes. On the host it may be empty:
	// the event then gives only the names of pages that were on the device.
	Tokens     []uint32
	PageTokens int
	// Salt is the request's cache_salt, if any. vLLM gives it only with a prompt's first page.
	Salt string
	// Adapter is the LoRA adapter's name. Older workers leave it out, so an
	// empty one does not prove that the pages are the base model's.
	Adapter string
}

// Batch is the events of one message.
type Batch struct {
	// UnixSeconds is when it was sent, by the worker's clock.
	UnixSeconds float64
	Events      []Event
	// Rank is the data-parallel rank, if the batch gives one.
	Rank    int
	HasRank bool
}

// Encoding is the layout of an event on the wire.
type Encoding uint8

// The encodings.
const (
	// Maps is vLLM's, and SGLang's since 0.5.20.
	Maps Encoding = iota
	// Arrays is SGLang's up to 0.5.19. It has no place for Event.Adapter.
	Arrays
)
