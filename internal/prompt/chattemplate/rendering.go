package chattemplate

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A function is what the library calls, as a function or as a filter.
type function = func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error)

// A rendering is the state of one call of Render.
type rendering struct {
	out   []byte
	start int
	meter meter
}

// statelessGlobals are the same for every rendering.
var statelessGlobals = func() map[string]jinja.Value {
	globals := map[string]jinja.Value{}
	add := func(name string, f function) { globals[name] = jinja.NewCallable(name, f) }
	for name, f := range filters {
		add(helperPrefix+name, f)
	}
	for name, f := range methods {
		add(helperPrefix+"str_"+name, asMethod(name, f))
	}
	add(helperPrefix+"defined", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if args[0].IsUndefined() {
			return args[0], errors.New("the template reads a member of an undefined value")
		}
		return args[0], nil
	})
	add(helperPrefix+"undefined_as_list", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if args[0].IsUndefined() {
			return jinja.NewList(nil), nil
		}
		return args[0], nil
	})
	add("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		text, err := strftime(time.Now(), args[0].AsString())
		return jinja.NewString(text), err
	})
	return globals
}()

// meteredHelpers return their first argument, after accounting for it.
var meteredHelpers = map[string]func(*meter, jinja.Value) error{
	"step":  func(m *meter, _ jinja.Value) error { return m.charge(bytesPerStep) },
	"enter": func(m *meter, _ jinja.Value) error { return m.enter() },
	"leave": func(m *meter, _ jinja.Value) error { m.depth--; return nil },
	"hold":  hold,
	"iterate": func(m *meter, v jinja.Value) error {
		if v.IsNone() || v.IsBool() || v.IsNumber() {
			return fmt.Errorf("the template loops over %s", v)
		}
		return hold(m, v)
	},
	// A filter visits each item, or compares each with all before it.
	"scan":  func(m *meter, v jinja.Value) error { return m.charge(length(v) * bytesPerStep / 4) },
	"pairs": func(m *meter, v jinja.Value) error { return m.charge(length(v) * length(v) * bytesPerStep / 32) },
}

// hold charges for a value that may have just been copied.
func hold(m *meter, v jinja.Value) error {
	switch {
	case v.IsString() && length(v) > m.limits.outputBytes():
		return ErrTooMuchWork
	case v.IsString():
		return m.charge(length(v))
	case v.IsList() && length(v)*bytesPerItem > m.limits.outputBytes():
		return ErrTooMuchWork
	case v.IsList():
		return m.charge(length(v) * bytesPerItem)
	}
	return nil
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

// bindGlobals adds to scope those of our globals that are among the names.
func (r *rendering) bindGlobals(scope map[string]jinja.Value, names map[string]bool) {
	for name, global := range statelessGlobals {
		if names[name] {
			scope[name] = global
		}
	}
	bind := func(name string, f function) {
		if names[name] {
			scope[name] = jinja.NewCallable(name, f)
		}
	}
	for name, account := range meteredHelpers {
		bind(helperPrefix+name, func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
			return args[0], account(&r.meter, args[0])
		})
	}
	bind(helperPrefix+"emit", r.emit)
	bind(helperPrefix+"concat", r.concat)
	bind(helperPrefix+"tojson", r.toJSON)
	bind("range", r.numbers)
}

var emptyString = jinja.NewString("")

// termText returns a term as text. Several terms make a sum, which Python
// allows only of strings.
func (r *rendering) termText(term jinja.Value, terms int) (string, error) {
	if terms > 1 && !term.IsString() {
		return "", errors.New("the template adds a string and a value that is not one")
	}
	text := str(term)
	return text, r.meter.charge(len(text))
}

// emit writes output to the caller's buffer.
func (r *rendering) emit(terms []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	for _, term := range terms {
		text, err := r.termText(term, len(terms))
		if err != nil {
			return term, err
		}
		if len(r.out)-r.start+len(text) > r.meter.limits.outputBytes() {
			return term, ErrTooMuchWork
		}
		r.out = append(r.out, text...)
	}
	return emptyString, nil
}

// concat is like emit, but returns the text.
func (r *rendering) concat(terms []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(terms) == 1 && terms[0].IsString() {
		return terms[0], r.meter.charge(length(terms[0]))
	}
	texts, size := make([]string, len(terms)), 0
	for i, term := range terms {
		var err error
		if texts[i], err = r.termText(term, len(terms)); err != nil {
			return term, err
		}
		if size += len(texts[i]); size > r.meter.limits.outputBytes() {
			return term, ErrTooMuchWork
		}
	}
	return jinja.NewString(strings.Join(texts, "")), nil
}

// maxRange is the limit of Jinja's sandbox.
const maxRange = 100_000

// numbers is range.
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
		if numbers = append(numbers, jinja.NewInt(n)); len(numbers) > maxRange {
			return jinja.Undefined(), ErrTooMuchWork
		}
	}
	list := jinja.NewList(numbers)
	return list, hold(&r.meter, list)
}

// convert copies an input to the library's types.
func convert(v *pyjson.Value) jinja.Value {
	switch v.Kind {
	case pyjson.Absent:
		return jinja.Undefined()
	case pyjson.True, pyjson.False:
		return jinja.NewBool(v.Kind == pyjson.True)
	case pyjson.Number:
		return convertNumber(v)
	case pyjson.String:
		return jinja.NewString(v.Text)
	case pyjson.Array:
		items := make([]jinja.Value, len(v.Items))
		for i := range items {
			items[i] = convert(&v.Items[i])
		}
		return jinja.NewList(items)
	case pyjson.Object:
		object := jinja.NewDict()
		dict := object.AsDict()
		dict.Keys = make([]string, len(v.Items))
		for i := range v.Items {
			dict.Keys[i] = v.Items[i].Key
			dict.Data[v.Items[i].Key] = convert(&v.Items[i])
		}
		return object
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
			// The library has no type for these, and schemas do use the largest
			// as a maximum. It travels as the name of a function that has no body.
			return jinja.NewCallable(v.Text, nil)
		}
	}
	return jinja.NewFloat(v.Float())
}

// largeInteger undoes convertNumber's disguise.
func largeInteger(v jinja.Value) (digits string, ok bool) {
	if v.IsCallable() && v.AsCallable().Fn == nil {
		return v.AsCallable().Name, true
	}
	return "", false
}
