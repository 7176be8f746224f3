package chattemplate

import (
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A value never changes, unless it is a namespace. The kind Absent is Jinja's undefined.
type value = *pyjson.Value

// These kinds go beyond JSON's. Their identity matters, so no container may hold one.
const (
	namespaceKind = pyjson.Object + 1 + iota
	functionKind
)

var (
	undefined = &pyjson.Value{}
	none      = &pyjson.Value{Kind: pyjson.Null}
	yes       = &pyjson.Value{Kind: pyjson.True}
	no        = &pyjson.Value{Kind: pyjson.False}

	constants = map[string]value{"none": none, "None": none, "null": none, "true": yes, "True": yes, "false": no, "False": no}
)

func boolean(b bool) value {
	if b {
		return yes
	}
	return no
}

func (r *run) newValue(v pyjson.Value) value {
	// One value in use keeps all the others of its allocation, and so their contents.
	const valuesPerAllocation, mostSharedBytes = 128, 4096
	if len(v.Text)+len(v.Items)*bytesPerItem > mostSharedBytes {
		return new(v)
	}
	if len(r.made) == cap(r.made) {
		r.made = make([]pyjson.Value, 0, valuesPerAllocation)
	}
	r.made = append(r.made, v)
	return &r.made[len(r.made)-1]
}

func (r *run) newString(s string) value { return r.newValue(pyjson.NewString(s)) }

func (r *run) newList(items []pyjson.Value) value { return r.newValue(pyjson.NewArray(items...)) }

func (r *run) newInteger(n int) value {
	return r.newValue(pyjson.Value{Kind: pyjson.Number, Text: strconv.Itoa(n)})
}

// data returns a copy of v for a container.
func data(v value) pyjson.Value {
	require(v.Kind <= pyjson.Object)
	return *v
}

func text(v value) string {
	require(v.Kind == pyjson.String)
	return v.Text
}

func elements(v value) []pyjson.Value {
	require(v.Kind == pyjson.Array)
	return v.Items
}

// integer takes only those that are too small for a sum to overflow.
func integer(v value) int {
	const limit = 1 << 30
	require(v.Kind == pyjson.Number)
	n, err := strconv.Atoi(v.Text)
	require(err == nil && -limit < n && n < limit)
	return n
}

func truthy(v value) bool {
	if v.Kind <= pyjson.True {
		return v.Kind == pyjson.True
	}
	return data(v).Truthy()
}

// printed is Python's str.
func printed(v value) string {
	switch v.Kind {
	case pyjson.Absent, pyjson.String:
		return v.Text
	case pyjson.Null:
		return "None"
	case pyjson.True:
		return "True"
	case pyjson.False:
		return "False"
	}
	require(v.Kind == pyjson.Number)
	return str(convertNumber(v))
}

func equal(a, b value) bool {
	isNumeric := func(v value) bool { return pyjson.False <= v.Kind && v.Kind <= pyjson.Number }
	switch {
	case a.Kind == pyjson.String && b.Kind == pyjson.String:
		return a.Text == b.Text
	case (a.Kind == pyjson.Number || b.Kind == pyjson.Number) && isNumeric(a) && isNumeric(b):
		return integer(a) == integer(b)
	}
	require(a.Kind < pyjson.Array || b.Kind < pyjson.Array)
	return a.Kind == b.Kind
}

func (r *run) add(a, b value) value {
	switch a.Kind {
	case pyjson.String:
		return r.joined(a.Text, text(b))
	case pyjson.Array:
		r.reserve((len(a.Items) + len(elements(b))) * bytesPerItem)
		return r.newList(slices.Concat(a.Items, b.Items))
	}
	return r.newInteger(integer(a) + integer(b))
}

func (r *run) joined(a, b string) value {
	r.reserve(len(a) + len(b))
	return r.newString(a + b)
}

// member returns nil if the object or namespace lacks the key.
func member(owner value, key string) value {
	for i := range owner.Items {
		if owner.Items[i].Key == key {
			return &owner.Items[i]
		}
	}
	return nil
}

func setMember(namespace value, key string, v value) {
	require(namespace.Kind == namespaceKind)
	put(namespace, key, v)
}

func put(owner value, key string, v value) {
	if old := member(owner, key); old != nil {
		*old = data(v).Named(key)
	} else {
		owner.Items = append(owner.Items, data(v).Named(key))
	}
}

func attribute(e evaluator, name string) evaluator {
	isMethod := slices.Contains([]string{"get", "items", "keys", "pop", "update", "values"}, name)
	return func(r *run) value {
		owner := e(r)
		require(owner.Kind == pyjson.Object && !isMethod || owner.Kind == namespaceKind || owner.Kind == pyjson.Null)
		switch found := member(owner, name); {
		case found == nil:
			return undefined
		case owner.Kind == namespaceKind:
			return r.newValue(*found) // a later assignment must not change it
		default:
			return found
		}
	}
}

func subscript(owner, key value) value {
	if owner.Kind == pyjson.Object {
		if found := member(owner, text(key)); found != nil {
			return found
		}
		return undefined
	}
	items, i := elements(owner), integer(key)
	if i < 0 {
		i += len(items)
	}
	if i < 0 || i >= len(items) {
		return undefined
	}
	return &items[i]
}

// slice takes list[start:stop] and list[::-1].
func (r *run) slice(list, start, stop, step value) value {
	items := elements(list)
	if step.Kind != pyjson.Null {
		require(integer(step) == -1 && start.Kind == pyjson.Null && stop.Kind == pyjson.Null)
		return r.reversed(items)
	}
	position := func(bound value, ifNone int) int {
		if bound.Kind == pyjson.Null {
			return ifNone
		}
		i := integer(bound)
		if i < 0 {
			i += len(items)
		}
		return min(max(i, 0), len(items))
	}
	from := position(start, 0)
	items = items[from:max(from, position(stop, len(items)))]
	r.reserve(len(items) * bytesPerItem) // as the library's copy does
	return r.newList(items)
}

func (r *run) reversed(items []pyjson.Value) value {
	r.reserve(len(items) * bytesPerItem)
	items = slices.Clone(items)
	slices.Reverse(items)
	return r.newList(items)
}

// iterate returns what a loop over v visits.
func (r *run) iterate(v value) []pyjson.Value {
	r.reserve(len(v.Items) * bytesPerItem)
	switch v.Kind {
	case pyjson.Absent:
		return nil
	case pyjson.Object:
		keys := make([]pyjson.Value, len(v.Items))
		for i := range keys {
			keys[i] = pyjson.NewString(v.Items[i].Key)
		}
		return keys
	}
	return elements(v)
}
