package enginemodel

import "slices"

// Run stands for the tokens First, First+1 and so on. A prompt given as runs
// costs the same to simulate however long they are.
type Run struct {
	First  uint64
	Tokens int
}

// text is a sequence of tokens, held either one by one or as runs.
type text struct {
	ids []uint32

	runs []Run
	skip int // tokens of runs[0] that come before the text

	length int
}

func newText(ids []uint32, runs []Run) text {
	if len(runs) == 0 {
		return text{ids: ids, length: len(ids)}
	}
	t := text{runs: runs}
	for _, run := range runs {
		t.length += run.Tokens
	}
	return t.slice(0, t.length)
}

// first returns the first token of a text that is not empty.
func (t text) first() uint64 {
	if t.runs == nil {
		return uint64(t.ids[0])
	}
	return t.runs[0].First + uint64(t.skip)
}

func (t text) slice(from, to int) text {
	t.length = to - from
	if t.runs == nil {
		t.ids = t.ids[from:to]
		return t
	}
	for t.skip += from; len(t.runs) > 1 && t.skip >= t.runs[0].Tokens; t.runs = t.runs[1:] {
		t.skip -= t.runs[0].Tokens
	}
	return t
}

// detached returns a text that keeps no other tokens' memory alive. Runs are
// too small to be worth copying.
func (t text) detached() text {
	t.ids = slices.Clone(t.ids)
	return t
}

// appendRuns appends a text that is held as runs, and joins those that continue one another.
func (t text) appendRuns(runs []Run) []Run {
	for t.runs != nil && t.length > 0 {
		run := Run{First: t.first(), Tokens: min(t.length, t.runs[0].Tokens-t.skip)}
		if last := len(runs) - 1; last >= 0 && runs[last].First+uint64(runs[last].Tokens) == run.First {
			runs[last].Tokens += run.Tokens
		} else {
			runs = append(runs, run)
		}
		t = t.slice(run.Tokens, t.length)
	}
	return runs
}

// sharedWith counts the leading tokens that two texts have in common.
func (t text) sharedWith(other text) int {
	if t.runs == nil || other.runs == nil {
		return commonPrefix(t.ids, other.ids)
	}
	limit, shared := min(t.length, other.length), 0
	for shared < limit && t.first() == other.first() {
		step := min(t.runs[0].Tokens-t.skip, other.runs[0].Tokens-other.skip)
		shared += step
		t, other = t.slice(step, t.length), other.slice(step, other.length)
	}
	return min(shared, limit)
}

func commonPrefix(a, b []uint32) int {
	// Arrays compare as plain memory, many tokens an instruction.
	const stride = 64
	limit := min(len(a), len(b))
	n := 0
	for n+stride <= limit && *(*[stride]uint32)(a[n:]) == *(*[stride]uint32)(b[n:]) {
		n += stride
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

// followedBy joins two texts of one form.
func (t text) followedBy(next text) text {
	return newText(slices.Concat(t.ids, next.ids), next.appendRuns(t.appendRuns(nil)))
}
