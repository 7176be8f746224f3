package recorder

// The tests read their files with package trace, which imports this one.

const MaxQueuedRequests, MaxQueuedBlocks = maxQueuedRequests, maxQueuedBlocks

var NewOnFile = newRecorder

func (r *Recorder) SetMaxSize(bytes int64) { r.maxSize = bytes }
