package record

import (
	"slices"
	"strings"
)

// Class is a request's priority. The higher goes first.
type Class int8

// The classes, as SMG names them.
const (
	ClassBulk Class = iota - 1
	ClassDefault
	ClassInteractive
	ClassSystem
)

// ClassNames is in ascending order.
var ClassNames = [...]string{"bulk", "default", "interactive", "system"}

// ByClass has a value for each class, at its Index.
type ByClass[T any] [len(ClassNames)]T

// Index counts from the lowest class.
func (c Class) Index() int { return int(c - ClassBulk) }

func (c Class) String() string { return ClassNames[c.Index()] }

// ParseClass ignores letter case. A name that is not known gives the default class.
func ParseClass(name string) (class Class, known bool) {
	at := slices.IndexFunc(ClassNames[:], func(other string) bool { return strings.EqualFold(strings.TrimSpace(name), other) })
	if at < 0 {
		return ClassDefault, false
	}
	return ClassBulk + Class(at), true
}
