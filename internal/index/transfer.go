package index

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

// Both binary forms start with this version.
const formatVersion = 1

var (
	errVersion = errors.New("index: the data is in another version's format")
	errCorrupt = errors.New("index: the data is corrupt")
)

// AppendPrompt appends the prompt's hashes, for an index in another process.
// The hashes are not secret-keyed, so whoever reads them can confirm a guess at the prompt.
func AppendPrompt(data []byte, p Prompt) []byte {
	data = appendCounts(data, formatVersion, p.tokens, p.firstMarked, len(p.marks))
	data = appendKeys(data, []uint64{p.root, math.Float64bits(p.blockTokens)})
	return append(appendKeys(data, p.keys), p.marks...)
}

// ReadPrompt reads what AppendPrompt wrote. It keeps none of data.
func ReadPrompt(data []byte) (Prompt, error) {
	d := decoder{data: data}
	if d.count() != formatVersion {
		return Prompt{}, errVersion
	}
	read := Prompt{tokens: d.count(), firstMarked: d.count()}
	marks, head := d.count(), d.keys()
	read.keys = d.keys()
	if d.failed || len(head) != 2 || marks != len(d.data) {
		return Prompt{}, errCorrupt
	}
	read.root, read.blockTokens, read.marks = head[0], math.Float64frombits(head[1]), slices.Clone(d.data)
	markedWhole := len(read.keys) - read.firstMarked
	switch {
	case read.tokens == 0:
		return Prompt{}, nil
	case !(read.blockTokens > 0) || read.blockTokens*float64(len(read.keys)) >= float64(read.tokens+1) || math.IsInf(read.blockTokens, 0),
		markedWhole >= 0 && marks/marksPerBlock != markedWhole:
		return Prompt{}, errCorrupt
	}
	return read, nil
}

// An export is a list of records. Runs are numbered from 1, and 0 is the root.
// The others are leaves, least recently used first.
const (
	recordRun       = iota // parent, tokens, keys
	recordLeaf             // run
	recordEnd              // run, tokens, answer tokens, one key
	recordAnonymous        // tokens
)

// Export returns a worker's cache, for [Index.Import] in another process.
// Open claims count as released.
func (x *Index) Export(worker int) []byte {
	c := x.caches[worker]
	var released, pinned []*entry
	isParent := make(map[*entry]bool)
	for _, list := range []*entry{&c.lru, &c.pinned} {
		for e := list.next; e != list; e = e.next {
			isParent[e.parent] = true
			if e.pins > 0 {
				pinned = append(pinned, e)
			} else {
				released = append(released, e)
			}
		}
	}

	data, numbers := appendCounts(nil, formatVersion), make(map[*entry]int)
	var run func(*entry) int
	run = func(e *entry) int {
		if e != nil && numbers[e] == 0 {
			parent := run(e.parent)
			data = appendKeys(appendCounts(data, recordRun, parent, e.tokens), e.node.keys)
			number := len(numbers) + 1
			numbers[e] = number
		}
		return numbers[e]
	}
	for _, e := range append(released, pinned...) {
		switch {
		case e.node == nil:
			data = appendCounts(data, recordAnonymous, e.tokens)
		case e.node.isEnd():
			parent := run(e.parent)
			data = appendKeys(appendCounts(data, recordEnd, parent, e.tokens, e.answerTokens), []uint64{e.node.key})
		case !isParent[e]:
			leaf := run(e)
			data = appendCounts(data, recordLeaf, leaf)
		}
	}
	return data
}

type record struct {
	kind, run            int
	tokens, answerTokens int
	keys                 []uint64
}

// Import adds an export to a worker's cache, as its most recently used part.
// After an error nothing has changed.
func (x *Index) Import(worker int, data []byte) error {
	runs, leaves, err := readExport(data)
	if err != nil {
		return err
	}
	c := x.caches[worker]
	// Anonymous output may duplicate what is here already, so only a cache with
	// room takes it. Scenario: TestImportingWhatIsKnownEvictsNothing.
	takesAnonymous := c.tokens < c.capacityTokens/2
	var path []*record
	for _, leaf := range leaves {
		if leaf.kind == recordAnonymous {
			if takesAnonymous {
				c.add(nil, nil, leaf.tokens).used = c.tick()
			}
		} else {
			path = path[:0]
			for number := leaf.run; number > 0; number = runs[number-1].run {
				path = append(path, &runs[number-1])
			}
			c.importLeaf(path, leaf)
		}
		c.evict()
	}
	return nil
}

// importLeaf takes the runs above the leaf, deepest first.
func (c *cache) importLeaf(path []*record, leaf record) {
	n := c.tree.root
	var last *entry
	adding := false
	hold := func(tokens int) {
		e := n.heldBy(c.worker)
		if e == nil {
			e, adding = c.extend(n, last, tokens, adding), true
		}
		c.pin(e)
		last = e
	}
	for _, run := range slices.Backward(path) {
		for keys := run.keys; len(keys) > 0; keys = keys[len(n.keys):] {
			n = c.tree.branch(n, keys)
			hold(int(int64(run.tokens) * int64(len(n.keys)) / int64(len(run.keys))))
		}
	}
	if leaf.kind == recordEnd {
		n = c.tree.end(n, leaf.keys[0])
		hold(leaf.tokens)
		if last.answerTokens == 0 {
			c.resize(last, last.tokens, leaf.answerTokens)
		}
	}
	c.serve(last)
}

// An import walks every leaf's path. Real ones stay far below this many blocks in all.
const maxImportBlocks = 1 << 28

func readExport(data []byte) (runs, leaves []record, err error) {
	d := decoder{data: data}
	if d.count() != formatVersion {
		return nil, nil, errVersion
	}
	depths, blocks := []int{0}, 0
	for len(d.data) > 0 {
		r := record{kind: d.count()}
		valid := true
		switch r.kind {
		case recordRun:
			r.run, r.tokens, r.keys = d.count(), d.count(), d.keys()
			valid = len(r.keys) > 0
		case recordLeaf:
			r.run = d.count()
		case recordEnd:
			r.run, r.tokens, r.answerTokens, r.keys = d.count(), d.count(), d.count(), d.keys()
			valid = len(r.keys) == 1
		case recordAnonymous:
			r.tokens = d.count()
		default:
			valid = false
		}
		if !valid || d.failed || r.run > len(runs) || blocks > maxImportBlocks {
			return nil, nil, errCorrupt
		}
		if r.kind == recordRun {
			runs, depths = append(runs, r), append(depths, depths[r.run]+len(r.keys))
		} else {
			leaves, blocks = append(leaves, r), blocks+depths[r.run]
		}
	}
	return runs, leaves, nil
}

func appendCounts(data []byte, counts ...int) []byte {
	for _, count := range counts {
		data = binary.AppendUvarint(data, uint64(count))
	}
	return data
}

func appendKeys(data []byte, keys []uint64) []byte {
	data = slices.Grow(appendCounts(data, len(keys)), keyBytes*len(keys))
	for _, key := range keys {
		data = binary.LittleEndian.AppendUint64(data, key)
	}
	return data
}

// A decoder returns zeros once it has failed.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) count() int {
	count, size := binary.Uvarint(d.data)
	if size <= 0 || count > maxCapacityTokens {
		d.data, d.failed = nil, true
		return 0
	}
	d.data = d.data[size:]
	return int(count)
}

func (d *decoder) keys() []uint64 {
	count := d.count()
	if count > len(d.data)/keyBytes {
		d.data, d.failed = nil, true
		return nil
	}
	keys := make([]uint64, count)
	for i := range keys {
		keys[i], d.data = binary.LittleEndian.Uint64(d.data), d.data[keyBytes:]
	}
	return keys
}
