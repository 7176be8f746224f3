// Package pyjson reads JSON as a Python server does: an object keeps the order
// of its keys, and of a repeated key the last value counts.
//
// [Members] and [Elements] walk a text of any size and depth without
// allocating, and tell where each value lies. A [Parser] builds trees, of
// bounded size, for the values that are wanted. Nothing here changes its input.
package pyjson

import "slices"

// Kind is the type of a Value.
type Kind uint8

// Absent is the kind of the zero Value, which stands for a missing member.
const (
	Absent Kind = iota
	Null
	False
	True
	Number
	String
	Array
	Object
)

// A Value is a JSON value. Its methods accept any kind, so that a chain of
// them needs no checks along the way.
type Value struct {
	Kind  Kind
	Key   string  // the value's name, when it is a member of an object
	Text  string  // a string's decoded text, or a number as it was spelled
	Items []Value // an array's elements, or an object's members
}

// NewString returns a string value.
func NewString(text string) Value { return Value{Kind: String, Text: text} }

// NewBool returns true or false.
func NewBool(b bool) Value {
	if b {
		return Value{Kind: True}
	}
	return Value{Kind: False}
}

// NewArray returns an array of the elements.
func NewArray(elements ...Value) Value { return Value{Kind: Array, Items: elements} }

// NewObject returns an object of the members that are not absent. It takes
// over the slice.
func NewObject(members ...Value) Value {
	return Value{Kind: Object, Items: slices.DeleteFunc(members, func(m Value) bool { return m.Kind == Absent })}
}

// Named returns v as a member called key.
func (v Value) Named(key string) Value {
	v.Key = key
	return v
}

// Get returns the member called key. It takes time linear in the members.
func (v Value) Get(key string) Value {
	if i := v.index(key); i >= 0 {
		return v.Items[i]
	}
	return Value{}
}

// With returns a copy of the object v in which key has the given value. A new
// key goes last.
func (v Value) With(key string, member Value) Value {
	i := v.index(key)
	members := append(make([]Value, 0, len(v.Members())+1), v.Members()...)
	if i >= 0 {
		members[i] = member.Named(key)
	} else {
		members = append(members, member.Named(key))
	}
	return Value{Kind: Object, Key: v.Key, Items: members}
}

// WithDefault is like With, but leaves an existing member alone.
func (v Value) WithDefault(key string, member Value) Value {
	if v.index(key) >= 0 {
		return v
	}
	return v.With(key, member)
}

func (v Value) index(key string) int {
	if v.Kind == Object {
		for i := range v.Items {
			if v.Items[i].Key == key {
				return i
			}
		}
	}
	return -1
}

// Elements returns an array's elements, and nil for any other kind.
func (v Value) Elements() []Value {
	if v.Kind != Array {
		return nil
	}
	return v.Items
}

// Members returns an object's members, and nil for any other kind.
func (v Value) Members() []Value {
	if v.Kind != Object {
		return nil
	}
	return v.Items
}

// Str returns a string's text, and "" for any other kind.
func (v Value) Str() string {
	if v.Kind != String {
		return ""
	}
	return v.Text
}

// IsNone reports whether v is null or absent, which dict.get does not tell apart.
func (v Value) IsNone() bool { return v.Kind <= Null }

// Or returns v, or other if v is null or absent.
func (v Value) Or(other Value) Value {
	if v.IsNone() {
		return other
	}
	return v
}

// Truthy reports what Python's bool would.
func (v Value) Truthy() bool {
	switch v.Kind {
	case True:
		return true
	case Number:
		return v.Float() != 0
	case String:
		return v.Text != ""
	default:
		return len(v.Items) > 0
	}
}

// Equal reports whether two values are equal, whatever the order of their keys.
func (v Value) Equal(other Value) bool {
	switch {
	case v.Kind != other.Kind || len(v.Items) != len(other.Items):
		return false
	case v.Kind == Number:
		return v.Float() == other.Float()
	case v.Kind == Object:
		byKey := make(map[string]int, len(other.Items))
		for i := range other.Items {
			byKey[other.Items[i].Key] = i
		}
		for _, member := range v.Items {
			if i, ok := byKey[member.Key]; !ok || !member.Equal(other.Items[i]) {
				return false
			}
		}
		return true
	default:
		return v.Text == other.Text && slices.EqualFunc(v.Items, other.Items, Value.Equal)
	}
}
