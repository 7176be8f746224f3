package recorder

// The tests read their files with package trace, which imports this one.

const MaxQueuedRequests = maxQueuedRequests

var NewOnFile = newRecorder

func (r *Recorder) SetMaxSize(bytes int64)    { r.maxSize = bytes }
func (r *Recorder) SetMaxBlocks(blocks int64) { r.maxBlocks = blocks }
