package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

const (
	// maxWordBytes bounds the cost of merging, which grows faster than a word's
	// length. A longer word is merged in parts, so its ids may differ from a
	// worker's next to each cut.
	maxWordBytes = 256 << 10

	noID = math.MaxUint32
)

// model is the last step. It turns one word into ids by byte-pair encoding.
type model struct {
	modelOptions
	mergeTable
	vocabulary *vocabulary
	words      *wordCache
	unknownID  uint32
	fallbacks  [256]uint32 // the ids of <0x00> to <0xFF>

	// takesBytes is set for a byte-level vocabulary: a word's bytes are its
	// first symbols, and byteIDs their ids.
	takesBytes bool
	byteIDs    [256]uint32

	// characterIDs has the ids of common characters, to save a hash lookup for each.
	// It is nil for a byte-level vocabulary, or one with affixes.
	characterIDs []uint32

	// joins holds the pairs of characters that some merge brings together. A word
	// can be cut between any other pair. It is nil if cutting is never safe.
	joins          *pairTable
	joinsSpaceMark [utf8.RuneSelf]bool // the same, for ASCII before a space mark
}

func newModel(file *modelFile, takesBytes bool) (*model, error) {
	if err := file.check(); err != nil {
		return nil, err
	}
	m := &model{
		modelOptions: file.modelOptions,
		vocabulary:   newVocabulary(file.Vocabulary),
		words:        newWordCache(),
		takesBytes:   takesBytes,
	}
	m.unknownID = noID
	if m.Unknown != "" {
		m.unknownID = m.idOf([]byte(m.Unknown))
	}
	for b := range 256 {
		m.byteIDs[b] = m.idOf([]byte(string(byteLevelRunes[b])))
		m.fallbacks[b] = m.idOf(fmt.Appendf(nil, "<0x%02X>", b))
	}
	var err error
	if file.ranked {
		err = m.deriveMerges()
	} else {
		err = m.readMerges(file.Merges)
	}
	if err != nil {
		return nil, err
	}
	if !takesBytes {
		m.findJoinablePairs(file.Merges)
	}
	if !takesBytes && !m.hasAffixes() {
		m.characterIDs = make([]uint32, 0xd800) // up to the surrogates
		for r := range m.characterIDs {
			m.characterIDs[r] = m.idOf([]byte(string(rune(r))))
		}
	}
	return m, nil
}

// kind returns the model's type, which older files leave to be inferred.
func (f *modelFile) kind() string {
	switch {
	case f.Type != "":
		return f.Type
	case f.Merges != nil:
		return "BPE"
	case f.Vocabulary.scored:
		return "Unigram"
	case f.SubwordPrefix != "":
		return "WordPiece"
	case len(f.Vocabulary.ids) > 0:
		return "WordLevel"
	}
	return ""
}

func (f *modelFile) check() error {
	switch kind := f.kind(); {
	case kind != "" && kind != "BPE":
		return unsupported("model", kind)
	case f.Merges == nil:
		return errors.New("it has no model with merges, so it is not a tokenizer.json of the tokenizers library")
	case f.Dropout > 0:
		return unsupported("BPE option", "dropout")
	case len(f.Vocabulary.ids) == 0:
		return errors.New("the model's vocab is empty")
	case slices.Max(f.Vocabulary.ids) > maxID:
		return fmt.Errorf("the model has ids above %d, the largest supported", maxID)
	case f.Merges.len()/2 > noRank:
		return fmt.Errorf("the model has more than %d merges, the most supported", noRank)
	}
	return nil
}

func (m *model) idOf(token []byte) uint32 {
	if id, ok := m.vocabulary.id(token); ok {
		return id
	}
	return noID
}

func (m *model) readMerges(merges *mergesFile) error {
	count := merges.len() / 2
	m.mergeTable = mergeTable{pairs: newPairTable(count), results: make([]uint32, count)}
	var joined []byte
	for rank := range count {
		left, right := merges.at(2*rank), merges.at(2*rank+1)
		joined = append(append(joined[:0], left...), right[min(len(m.SubwordPrefix), len(right)):]...)
		leftID, rightID, joinedID := m.idOf(left), m.idOf(right), m.idOf(joined)
		if leftID == noID || rightID == noID || joinedID == noID {
			return fmt.Errorf("the merge of %q and %q uses or makes a token that is not in the vocab", left, right)
		}
		m.pairs.set(leftID, rightID, uint32(rank))
		m.results[rank] = joinedID
	}
	return nil
}

func (m *model) hasAffixes() bool { return m.SubwordPrefix != "" || m.WordSuffix != "" }

func (m *model) findJoinablePairs(merges *mergesFile) {
	// Where unknown characters are dropped, the ones around them meet.
	dropsUnknown := m.unknownID == noID && (!m.ByteFallback || slices.Contains(m.fallbacks[:], noID))
	if m.IgnoreMerges || m.hasAffixes() || dropsUnknown || m.idOf([]byte(string(spaceMark))) == noID {
		return
	}
	pairs := map[[2]rune]struct{}{}
	for i := 0; i < merges.len(); i += 2 {
		left, right := merges.at(i), merges.at(i+1)
		if m.isFallback(left) || m.isFallback(right) {
			return
		}
		last, _ := utf8.DecodeLastRune(left)
		first, _ := utf8.DecodeRune(right)
		pairs[[2]rune{last, first}] = struct{}{}
	}
	m.joins = new(newPairTable(len(pairs)))
	for pair := range pairs {
		m.joins.set(uint32(pair[0]), uint32(pair[1]), 0)
	}
	for b := range m.joinsSpaceMark {
		m.joinsSpaceMark[b] = m.canJoin(rune(b), spaceMark)
	}
}

// isFallback reports whether a token may replace a character that the vocabulary
// lacks, in which case its spelling says nothing of the text.
func (m *model) isFallback(token []byte) bool {
	return string(token) == m.Unknown || len(token) == len("<0x00>") && bytes.HasPrefix(token, []byte("<0x"))
}

func (m *model) canJoin(left, right rune) bool {
	return m.joins.rank(uint32(left), uint32(right)) != noRank
}

// endsWord reports whether no merge joins the end of text to a space mark.
func (m *model) endsWord(text []byte) bool {
	if last := text[len(text)-1]; last < utf8.RuneSelf {
		return !m.joinsSpaceMark[last]
	}
	last, _ := utf8.DecodeLastRune(text)
	return !m.canJoin(last, spaceMark)
}

func (m *model) run(e *encoding, word []byte, _ bool) {
	if key := m.words.key(word); !m.words.appendTo(&e.ids, key) {
		m.encodeNew(e, word, key)
	}
}

// encodeNew encodes a word that the cache lacks, and caches the ids.
func (m *model) encodeNew(e *encoding, word []byte, key uint64) {
	start := len(e.ids)
	m.encodeInParts(e, word)
	m.words.put(key, e.ids[start:])
}

func (m *model) encodeInParts(e *encoding, word []byte) {
	for len(word) > maxWordBytes {
		cut := maxWordBytes
		for cut > maxWordBytes-utf8.UTFMax && !utf8.RuneStart(word[cut]) {
			cut--
		}
		m.encode(e, word[:cut])
		word = word[cut:]
	}
	m.encode(e, word)
}

func (m *model) encode(e *encoding, word []byte) {
	e.spend(len(word))
	e.hold(len(word) * mergeBytesPerByte)
	defer e.release(len(word) * mergeBytesPerByte)
	buffer := e.borrowBuffer()
	defer e.returnBuffer(buffer)
	spelled := word
	if m.takesBytes && (m.IgnoreMerges || m.hasAffixes()) {
		spelled = toByteLevel(buffer, word)
	}
	if m.IgnoreMerges {
		if id, ok := m.vocabulary.id(spelled); ok {
			e.ids = append(e.ids, id)
			return
		}
	}
	if m.takesBytes && !m.hasAffixes() {
		if m.encodeBytes(e, word) {
			return
		}
		*buffer = (*buffer)[:0]
		spelled = toByteLevel(buffer, word)
	}
	m.encodeCharacters(e, spelled)
}

// encodeBytes fails, appending nothing, if the vocabulary lacks one of the bytes.
func (m *model) encodeBytes(e *encoding, word []byte) bool {
	start := len(e.ids)
	for _, b := range word {
		if m.byteIDs[b] == noID {
			e.ids = e.ids[:start]
			return false
		}
		e.ids = append(e.ids, m.byteIDs[b])
	}
	m.mergeFrom(e, start)
	return true
}

func (m *model) encodeCharacters(e *encoding, word []byte) {
	start := len(e.ids)
	buffer := e.borrowBuffer()
	// An unknown character's token is held back until a known one follows, so
	// that a run of them can fuse.
	unknownHeld, previous := false, rune(-1)
	for i := 0; i < len(word); {
		r, size := utf8.DecodeRune(word[i:])
		symbol := m.withAffixes(buffer, word[i:i+size], i == 0, i+size == len(word))
		i += size
		var id uint32
		if int(r) < len(m.characterIDs) {
			id = m.characterIDs[r]
		} else {
			id = m.idOf(symbol)
		}
		switch {
		case id != noID:
			if unknownHeld {
				e.ids, unknownHeld = append(e.ids, m.unknownID), false
			}
			// Several short merges are cheaper than one long one.
			if m.joins != nil && previous >= 0 && !m.canJoin(previous, r) {
				m.mergeFrom(e, start)
				start = len(e.ids)
			}
			e.ids, previous = append(e.ids, id), r
		case m.ByteFallback && !slices.ContainsFunc(symbol, func(b byte) bool { return m.fallbacks[b] == noID }):
			for _, b := range symbol {
				e.ids = append(e.ids, m.fallbacks[b])
			}
		case m.unknownID != noID:
			if unknownHeld && !m.FuseUnknown {
				e.ids = append(e.ids, m.unknownID)
			}
			unknownHeld = true
		}
	}
	if unknownHeld {
		e.ids = append(e.ids, m.unknownID)
	}
	e.returnBuffer(buffer)
	m.mergeFrom(e, start)
}

func (m *model) withAffixes(buffer *[]byte, character []byte, first, last bool) []byte {
	if !m.hasAffixes() {
		return character
	}
	symbol := (*buffer)[:0]
	if !first {
		symbol = append(symbol, m.SubwordPrefix...)
	}
	symbol = append(symbol, character...)
	if last {
		symbol = append(symbol, m.WordSuffix...)
	}
	*buffer = symbol
	return symbol
}

// mergeFrom merges the symbols in e.ids[start:].
func (m *model) mergeFrom(e *encoding, start int) {
	e.ids = e.ids[:start+e.merger.merge(&m.mergeTable, e.ids[start:])]
}
