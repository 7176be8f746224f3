package record

// Sketch is a prompt reduced to the hashes that diagnosis needs.
type Sketch struct{}
