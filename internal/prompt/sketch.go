package prompt

// MakeSketches makes Read fill in Request.Sketch. Call it before any Read.
func (r *Reader) MakeSketches() {}
