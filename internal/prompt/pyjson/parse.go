package pyjson

import (
	"errors"
	"fmt"
	"unsafe"
)

// A Parser's bounds. The values are counted from one Reset to the next.
const (
	MaxDepth  = 128
	MaxValues = 200_000
)

// ErrTooComplex reports valid JSON that is beyond a Parser's bounds.
var ErrTooComplex = fmt.Errorf("more than %d values or %d levels of nesting", MaxValues, MaxDepth)

// ErrNoRoom reports valid JSON whose values would take more than a Parser's Room.
var ErrNoRoom = errors.New("the JSON takes too much memory to read")

const (
	valueBytes = int(unsafe.Sizeof(Value{}))
	// keyBytes is a key's share of the map that finds repeated ones.
	keyBytes = 64
)

// Reset frees buffers larger than these, which few texts need.
const (
	keptValues    = 1 << 14
	keptTextBytes = 2 << 20
)

// A Parser builds values. They share memory with the parsed text and with the
// Parser, and are valid until Reset. The zero Parser is ready to use.
type Parser struct {
	// Room is how many more bytes the Parser may allocate, and is lowered as it
	// does. Nil means no bound.
	Room *int

	open      []Value // the items so far of containers not yet closed
	closed    []Value // backs Value.Items
	unescaped []byte  // backs the strings that had escapes
	values    int
	short     bool // strings may be cut after ShortBytes
}

// Take lowers Room by memory that is about to be allocated, or returns ErrNoRoom.
func (p *Parser) Take(bytes int) error {
	if p.Room == nil {
		return nil
	}
	if bytes > *p.Room {
		return ErrNoRoom
	}
	*p.Room -= bytes
	return nil
}

// Reset invalidates all values and drops every reference to parsed text.
func (p *Parser) Reset() {
	if max(cap(p.open), cap(p.closed)) > keptValues {
		p.open, p.closed = nil, nil
	}
	if cap(p.unescaped) > keptTextBytes {
		p.unescaped = nil
	}
	clear(p.closed)
	p.closed, p.unescaped, p.values = p.closed[:0], p.unescaped[:0], 0
}

// Parse reads one value. It does not check that strings are valid UTF-8 and
// free of control characters.
func (p *Parser) Parse(text string) (Value, error) {
	v, end, err := p.value(text, skipSpace(text, 0), 0)
	if err == nil {
		err = wantEnd(text, end)
	}
	if err != nil {
		clear(p.open)
		p.open = p.open[:0]
		return Value{}, err
	}
	return v, nil
}

func (p *Parser) value(text string, start, depth int) (Value, int, error) {
	p.values++
	if depth > MaxDepth || p.values > MaxValues && depth > 0 {
		return Value{}, 0, ErrTooComplex
	}
	switch at(text, start) {
	case '"':
		s, end, err := p.string(text, start)
		return NewString(s), end, err
	case '[':
		return p.container(text, start, depth, Array, ']')
	case '{':
		return p.container(text, start, depth, Object, '}')
	}
	kind, end, err := scalar(text, start)
	if kind == Number {
		return Value{Kind: Number, Text: text[start:end]}, end, nil
	}
	return Value{Kind: kind}, end, err
}

func (p *Parser) container(text string, start, depth int, kind Kind, closer byte) (Value, int, error) {
	first := len(p.open)
	end, err := items(text, start, closer, func(i int) (end int, err error) {
		var key string
		if kind == Object {
			key, i, err = p.key(text, i)
			if err != nil {
				return 0, err
			}
		}
		item, end, err := p.value(text, i, depth+1)
		if err == nil && len(p.open) == cap(p.open) {
			err = p.growOpen()
		}
		if err == nil {
			p.open = append(p.open, item.Named(key))
		}
		return end, err
	})
	if err != nil {
		return Value{}, 0, err
	}

	found := p.open[first:]
	if kind == Object {
		found, err = p.keepLastOfEachKey(found)
		if err != nil {
			return Value{}, 0, err
		}
	}
	if len(found) > cap(p.closed)-len(p.closed) {
		// Earlier items stay where they are.
		size := max(len(found), min(2*cap(p.closed), keptValues), 16)
		if err := p.Take(size * valueBytes); err != nil {
			return Value{}, 0, err
		}
		p.closed = make([]Value, 0, size)
	}
	from := len(p.closed)
	p.closed = append(p.closed, found...)
	clear(p.open[first:])
	p.open = p.open[:first]
	return Value{Kind: kind, Items: p.closed[from:len(p.closed):len(p.closed)]}, end, nil
}

func (p *Parser) growOpen() error {
	size := max(2*cap(p.open), 16)
	if err := p.Take(size * valueBytes); err != nil {
		return err
	}
	p.open = append(make([]Value, 0, size), p.open...)
	return nil
}

// keepLastOfEachKey puts a repeated key's last value in its first place.
func (p *Parser) keepLastOfEachKey(members []Value) ([]Value, error) {
	const scanUpTo = 16
	var places map[string]int
	if len(members) > scanUpTo {
		if err := p.Take(len(members) * keyBytes); err != nil {
			return nil, err
		}
		places = make(map[string]int, len(members))
	}
	kept := Value{Kind: Object, Items: members[:0]}
	for _, member := range members {
		place := -1
		if places == nil {
			place = kept.index(member.Key)
		} else if i, ok := places[member.Key]; ok {
			place = i
		} else {
			places[member.Key] = len(kept.Items)
		}
		if place >= 0 {
			kept.Items[place] = member
		} else {
			kept.Items = append(kept.Items, member)
		}
	}
	return kept.Items, nil
}

// key reads a member's key and colon, and returns where its value starts.
func (p *Parser) key(text string, start int) (string, int, error) {
	if at(text, start) != '"' {
		return "", 0, syntaxError(start, "a key in double quotes")
	}
	key, i, err := p.string(text, start)
	if err != nil {
		return "", 0, err
	}
	i = skipSpace(text, i)
	if at(text, i) != ':' {
		return "", 0, syntaxError(i, "':'")
	}
	return key, skipSpace(text, i+1), nil
}
