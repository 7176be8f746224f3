package chattemplate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A rendering is the state of a call of Render. It serves one template's calls, one after another.
type rendering struct {
	out   []byte
	start int
	meter meter

	// helpers are bound to this rendering. The scope has them and the variables.
	helpers, scope map[string]jinja.Value
	copier         copier
	json           []byte
}

// keptJSONBytes holds any usual tool or call.
const keptJSONBytes = 64 << 10

func newRendering(names map[string]bool) *rendering {
	r := &rendering{helpers: map[string]jinja.Value{}, scope: map[string]jinja.Value{}}
	for name := range names {
		if h := helpers[name]; h != nil {
			r.helpers[name] = jinja.NewCallable(name, func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
				return h(r, args, kwargs)
			})
		}
	}
	return r
}

// reset drops every reference to the chat's memory.
func (r *rendering) reset() {
	r.out, r.meter = nil, meter{}
	clear(r.scope)
	r.copier.reset()
	if cap(r.json) > keptJSONBytes {
		r.json = nil
	}
}

// A helper is a function or a filter of ours that a template calls.
type helper func(r *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error)

// helpers has every helper, under its name in the rewritten template.
var helpers = func() map[string]helper {
	all := map[string]helper{"range": (*rendering).numbers, "strftime_now": strftimeNow}
	add := func(name string, h helper) { all[helperPrefix+name] = h }
	add("emit", (*rendering).emit)
	add("show", (*rendering).show)
	add("round", (*rendering).round)
	add("concat", (*rendering).concat)
	add("undefined_as_list", undefinedAsList)
	for name, filter := range filters {
		add(name, filter)
	}
	for name, m := range methods {
		add("str_"+name, asMethod(name, m))
	}
	for name, check := range checks {
		add(name, func(r *rendering, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
			return args[0], check(&r.meter, args)
		})
	}
	return all
}()

// checks are the helpers that return their first argument, unless it is invalid or too much work.
var checks = map[string]func(m *meter, args []jinja.Value) error{
	"step":  func(m *meter, _ []jinja.Value) error { return m.charge(bytesPerStep) },
	"enter": enter,
	"leave": func(m *meter, _ []jinja.Value) error { m.depth--; return nil },
	// The value may have just been copied.
	"copied": func(m *meter, args []jinja.Value) error { return m.reserve(shallowBytes(args[0])) },
	"iterate": func(m *meter, args []jinja.Value) error {
		if v := args[0]; v.IsNone() || v.IsBool() || v.IsNumber() {
			return fmt.Errorf("the template loops over %s", v)
		}
		return m.reserve(shallowBytes(args[0]))
	},
	"defined": func(_ *meter, args []jinja.Value) error {
		if args[0].IsUndefined() {
			return errors.New("the template reads a member of an undefined value")
		}
		return nil
	},
	// The next filter visits each item once, or compares each with all the others.
	"linear": func(m *meter, args []jinja.Value) error { return m.charge(length(args[0]) * bytesPerStep / 4) },
	"quadratic": func(m *meter, args []jinja.Value) error {
		return m.charge(length(args[0]) * length(args[0]) * bytesPerStep / 32)
	},
	"joinable": joinable,
}

// enter starts a call. It checks the size of the arguments, which a recursion could double at each level.
func enter(m *meter, args []jinja.Value) error {
	m.depth++
	tooLarge := func(v jinja.Value) bool { return shallowBytes(v) > m.limits.outputBytes() }
	if m.depth > maxCallDepth || slices.ContainsFunc(args, tooLarge) {
		return ErrTooMuchWork
	}
	return m.charge(bytesPerStep)
}

// joinable reserves the text that joining args[0] with the separator args[1] would make.
func joinable(m *meter, args []jinja.Value) error {
	bytes := length(args[0]) * length(argument(args, nil, 1, ""))
	if args[0].IsList() {
		for _, item := range args[0].AsList().Items {
			bytes += length(item)
		}
	}
	return m.reserve(bytes)
}

// undefinedAsList makes an undefined value pass the tests "iterable" and "sequence", as it does in Jinja.
func undefinedAsList(_ *rendering, args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if args[0].IsUndefined() {
		return jinja.NewList(nil), nil
	}
	return args[0], nil
}

// shallowBytes is the cost of copying a string, or a list without the contents of its items.
func shallowBytes(v jinja.Value) int {
	switch {
	case v.IsString():
		return length(v)
	case v.IsList():
		return length(v) * bytesPerItem
	}
	return 0
}

// length counts a string's bytes or a container's items.
func length(v jinja.Value) int {
	switch {
	case v.IsString():
		return len(v.AsString())
	case v.IsList():
		return v.AsList().Len()
	case v.IsDict():
		return v.AsDict().Len()
	}
	return 0
}

var emptyString = jinja.NewString("")

// Python adds only strings to a string.
var errMixedSum = errors.New("the template adds a string and a value that is not one")

// emit writes the terms of a sum to the caller's buffer.
func (r *rendering) emit(terms []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if slices.ContainsFunc(terms, func(term jinja.Value) bool { return !term.IsString() }) {
		return emptyString, errMixedSum
	}
	return r.show(terms, nil)
}

// show writes values of any type there.
func (r *rendering) show(values []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	for _, value := range values {
		text := str(value)
		if err := r.meter.charge(len(text)); err != nil {
			return value, err
		}
		if len(r.out)-r.start+len(text) > r.meter.limits.outputBytes() {
			return value, ErrTooMuchWork
		}
		r.out = append(r.out, text...)
	}
	return emptyString, nil
}

// round charges for one of a loop. Having no argument, it costs the library no allocation.
func (r *rendering) round([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	return emptyString, r.meter.charge(bytesPerStep)
}

// concat returns the text of a sum, or of one value of any type.
func (r *rendering) concat(terms []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(terms) == 1 && terms[0].IsString() {
		return terms[0], r.meter.charge(length(terms[0]))
	}
	texts, size := make([]string, len(terms)), 0
	for i, term := range terms {
		if len(terms) > 1 && !term.IsString() {
			return term, errMixedSum
		}
		texts[i] = str(term)
		size += len(texts[i])
		if size > r.meter.limits.outputBytes() {
			return term, ErrTooMuchWork
		}
	}
	return jinja.NewString(strings.Join(texts, "")), r.meter.charge(size)
}

// maxRange is the limit of Jinja's sandbox.
const maxRange = 100_000

// numbers is Jinja's range.
func (r *rendering) numbers(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	start, stop, step := int64(0), args[0].AsInt(), int64(1)
	if len(args) > 1 {
		start, stop = stop, args[1].AsInt()
	}
	if len(args) > 2 {
		step = args[2].AsInt()
	}
	var numbers []jinja.Value
	for n := start; step > 0 && n < stop || step < 0 && n > stop; n += step {
		numbers = append(numbers, jinja.NewInt(n))
		if len(numbers) > maxRange {
			return jinja.Undefined(), ErrTooMuchWork
		}
	}
	return jinja.NewList(numbers), r.meter.reserve(len(numbers) * bytesPerItem)
}
