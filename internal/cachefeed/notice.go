package cachefeed

// NoticeKind says what a Notice is about.
type NoticeKind uint8

// The kinds of Notice.
const (
	// Connected: the publisher has answered. What was missed follows, if replay has it.
	Connected NoticeKind = iota + 1
	// Disconnected: the connection was lost or could not be made, for the reason
	// in Err. It comes once for each outage; the Subscriber keeps dialling.
	Disconnected
	// Began comes before the first batch, and again after Restarted. Whole says
	// that the batches start at sequence 0, and so describe the whole cache.
	// With no replay, it has to wait for the publisher's next batch.
	Began
	// Received: Batch is the next in order. None comes twice.
	Received
	// CaughtUp follows Connected once all that replay holds has been delivered,
	// or at once if there is no replay or it fails.
	CaughtUp
	// Gap: Missed batches did not arrive. If Filled, replay has just delivered
	// them all. If not, they are lost, and the batches after them come next.
	// Missed is zero if it is unknown whether any were lost.
	Gap
	// Corrupt: a message could not be read, for the reason in Err. Later ones follow.
	Corrupt
	// Restarted: the publisher is a new process, and all earlier batches are void.
	Restarted
	// ReplayFailed: the replay endpoint did not answer, for the reason in Err.
	// It does not come again until a replay has worked.
	ReplayFailed
)

// Notice is one report from a Subscriber. Its receiver may keep it.
type Notice struct {
	Kind NoticeKind
	// Sequence numbers the batch received or corrupt, or the first one missed.
	Sequence uint64
	Batch    Batch
	// Replayed says that the batch came from the replay buffer, and may be old.
	Replayed bool
	Whole    bool
	Missed   uint64
	Filled   bool
	Err      error
}
