package tokenizer

import "bytes"

// wordBatch is how many words are looked up together.
const wordBatch = 32

// wordStep is an isolateStep followed by the model. The word cache is larger than
// the CPU's cache, so most lookups wait for memory. Batching overlaps those waits.
type wordStep struct {
	find  finder
	model *model
}

func (s *wordStep) run(e *encoding, piece []byte, _ bool) {
	var ends [wordBatch + 1]int
	var keys [wordBatch + 1]uint64
	cache := s.model.words
	for from := 0; from < len(piece); {
		n := 0
		for i := from; i < len(piece) && n < wordBatch; {
			start, end := s.find(piece, i)
			if start > i {
				ends[n], keys[n] = start, cache.key(piece[i:start])
				n++
			}
			if end > start {
				ends[n], keys[n] = end, cache.key(piece[start:end])
				n++
			}
			i = end
		}
		for _, key := range keys[:n] {
			cache.prefetch(key)
		}
		for i, end := range ends[:n] {
			if !cache.appendTo(&e.ids, keys[i]) {
				s.model.encodeNew(e, piece[from:end], keys[i])
			}
			from = end
		}
	}
}

// findMarkedWord finds words for a SentencePiece model, which has no split of its
// own, so that the word cache can serve it. It cuts only where no merge joins.
func (m *model) findMarkedWord(text []byte, from int) (start, end int) {
	const spelled = string(spaceMark)
	for i := from; i < len(text); {
		run := i
		for len(text)-i >= len(spelled) && string(text[i:i+len(spelled)]) == spelled {
			i += len(spelled)
		}
		if i == run {
			i++ // another character, perhaps with the same first byte
		} else if run > from && m.endsWord(text[:run]) {
			return from, run
		}
		found := bytes.IndexByte(text[i:], spelled[0])
		if found < 0 {
			break
		}
		i += found
	}
	return from, len(text)
}
