package chattemplate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// smallMapMembers is how many members fit in a Go map before it needs a hash table.
const smallMapMembers = 8

// copyBytes bounds what convert allocates for v, apart from its items.
func copyBytes(v *pyjson.Value) int {
	const valueBytes, emptyMapBytes, smallMapBytes, tableBytesPerMember = 64, 96, 480, 128
	switch {
	case v.Kind != pyjson.Object:
		return valueBytes
	case len(v.Items) == 0:
		return valueBytes + emptyMapBytes
	case len(v.Items) <= smallMapMembers:
		return valueBytes + smallMapBytes
	}
	return valueBytes + smallMapBytes + len(v.Items)*tableBytesPerMember
}

// A copier keeps this many dicts from one chat to the next, about 1.3 MB.
const keptDicts = 2048

// A copier copies inputs to the library's types. The copies are valid until reset.
type copier struct {
	// The first so many dicts are in use. Making them anew would take a fifth of a render.
	dicts []jinja.Value
	used  int
}

func (c *copier) reset() {
	for _, v := range c.dicts[:c.used] {
		dict := v.AsDict()
		if cap(dict.Keys) > smallMapMembers {
			*dict = jinja.Dict{Data: map[string]jinja.Value{}}
		}
		clear(dict.Keys[:cap(dict.Keys)])
		clear(dict.Data)
	}
	c.used = 0
}

func (c *copier) newDict() jinja.Value {
	if c.used == keptDicts {
		return jinja.NewDict()
	}
	if c.used == len(c.dicts) {
		c.dicts = append(c.dicts, jinja.NewDict())
	}
	c.used++
	return c.dicts[c.used-1]
}

func (c *copier) convert(v *pyjson.Value) jinja.Value {
	switch v.Kind {
	case pyjson.Array:
		items := make([]jinja.Value, len(v.Items))
		for i := range items {
			items[i] = c.convert(&v.Items[i])
		}
		return jinja.NewList(items)
	case pyjson.Object:
		object := c.newDict()
		dict := object.AsDict()
		dict.Keys = slices.Grow(dict.Keys[:0], len(v.Items))[:len(v.Items)]
		if len(v.Items) > smallMapMembers {
			dict.Data = make(map[string]jinja.Value, len(v.Items))
		}
		for i := range v.Items {
			dict.Keys[i] = v.Items[i].Key
			dict.Data[v.Items[i].Key] = c.convert(&v.Items[i])
		}
		return object
	}
	return convertScalar(v)
}

func convertScalar(v *pyjson.Value) jinja.Value {
	switch v.Kind {
	case pyjson.Absent:
		return jinja.Undefined()
	case pyjson.True, pyjson.False:
		return jinja.NewBool(v.Kind == pyjson.True)
	case pyjson.Number:
		return convertNumber(v)
	case pyjson.String:
		return jinja.NewString(v.Text)
	}
	return jinja.None()
}

// convertNumber follows the worker's JSON parser: integers of up to 64 bits stay exact.
func convertNumber(v *pyjson.Value) jinja.Value {
	if !strings.ContainsAny(v.Text, ".eE") {
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			return jinja.NewInt(n)
		}
		if _, err := strconv.ParseUint(v.Text, 10, 64); err == nil {
			// The library has no unsigned integers, and schemas do use 2^64-1 as a maximum.
			// So the digits are stored as the name of a callable that has no function.
			return jinja.NewCallable(v.Text, nil)
		}
	}
	return jinja.NewFloat(v.Float())
}

// largeInteger returns the digits of an integer that convertNumber stored as a callable.
func largeInteger(v jinja.Value) (digits string, ok bool) {
	if v.IsCallable() && v.AsCallable().Fn == nil {
		return v.AsCallable().Name, true
	}
	return "", false
}
