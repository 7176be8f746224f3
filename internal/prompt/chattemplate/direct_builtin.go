package chattemplate

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A builtin is a filter or a method that takes up to two arguments, by
// position. Those that were not given are nil.
type builtin struct {
	fewest, most int
	apply        func(r *run, v, a, b value) value
}

// of returns the builtin's result for v. The zero builtin declines.
func (f builtin) of(v evaluator, arguments []argumentOf[evaluator]) evaluator {
	return attempt(func() evaluator {
		require(f.apply != nil && f.fewest <= len(arguments) && len(arguments) <= f.most)
		given := [...]evaluator{constant(nil), constant(nil)}
		for i, argument := range arguments {
			require(argument.keyword == "")
			given[i] = argument.value
		}
		return func(r *run) value { return f.apply(r, v(r), given[0](r), given[1](r)) }
	})
}

var directFilters = map[string]builtin{
	"default": {1, 2, func(_ *run, v, fallback, ifFalse value) value {
		require(ifFalse == nil || ifFalse.Kind == pyjson.True)
		if v.Kind == pyjson.Absent || ifFalse != nil && !truthy(v) {
			return fallback
		}
		return v
	}},
	"capitalize": textFilter("capitalize"),
	"dictsort":   {0, 0, sortedPairs},
	"items":      {0, 0, pairs},
	"join":       {1, 1, joinStrings},
	"length":     {0, 0, count},
	"list":       {0, 0, func(r *run, v, _, _ value) value { return r.newList(r.iterate(v)) }},
	"lower":      textFilter("lower"),
	"replace":    {2, 2, replace},
	"safe":       {0, 0, func(_ *run, v, _, _ value) value { return v }},
	"string":     {0, 0, func(r *run, v, _, _ value) value { return r.newString(printed(v)) }},
	"trim":       {0, 0, func(r *run, v, _, _ value) value { return r.newString(Strip(printed(v))) }},
	"upper":      textFilter("upper"),
}

var directMethods = map[string]builtin{
	"endswith": {1, 1, func(_ *run, v, suffix, _ value) value { return boolean(strings.HasSuffix(text(v), text(suffix))) }},
	"get": {1, 2, func(_ *run, v, key, fallback value) value {
		require(v.Kind == pyjson.Object)
		return cmp.Or(member(v, text(key)), fallback, none)
	}},
	"items":      {0, 0, pairs},
	"lstrip":     {0, 1, stripper(strings.TrimLeft, strings.TrimLeftFunc)},
	"replace":    {2, 2, replace},
	"rstrip":     {0, 1, stripper(strings.TrimRight, strings.TrimRightFunc)},
	"split":      {1, 1, splitString},
	"startswith": {1, 1, func(_ *run, v, prefix, _ value) value { return boolean(strings.HasPrefix(text(v), text(prefix))) }},
	"strip":      {0, 1, stripper(strings.Trim, strings.TrimFunc)},
}

// textFilter has the library apply one of its filters from string to string.
func textFilter(name string) builtin {
	filter, compileErr := jinja.Compile("{{ v|" + name + " }}")
	return builtin{0, 0, func(r *run, v, _, _ value) value {
		require(compileErr == nil)
		r.reserve(len(text(v)))
		filtered, err := filter.RenderValues(map[string]jinja.Value{"v": convert(v)})
		require(err == nil)
		return r.newString(filtered)
	}}
}

func count(r *run, v, _, _ value) value {
	if v.Kind == pyjson.String {
		return r.newInteger(utf8.RuneCountInString(v.Text))
	}
	require(v.Kind == pyjson.Array || v.Kind == pyjson.Object || v.Kind == pyjson.Absent)
	return r.newInteger(len(v.Items))
}

func pairs(r *run, v, _, _ value) value {
	require(v.Kind == pyjson.Object)
	r.reserve(len(v.Items) * 3 * bytesPerItem)
	items, flat := make([]pyjson.Value, len(v.Items)), make([]pyjson.Value, 0, 2*len(v.Items))
	for i, item := range v.Items {
		flat = append(flat, pyjson.NewString(item.Key), item)
		items[i] = pyjson.NewArray(flat[2*i:]...)
	}
	return r.newList(items)
}

func sortedPairs(r *run, v, _, _ value) value {
	list := pairs(r, v, nil, nil)
	slices.SortStableFunc(list.Items, func(a, b pyjson.Value) int {
		r.reserve(len(a.Items[0].Text) + len(b.Items[0].Text))
		return strings.Compare(strings.ToLower(a.Items[0].Text), strings.ToLower(b.Items[0].Text))
	})
	return list
}

func joinStrings(r *run, list, separator, _ value) value {
	texts := make([]string, len(elements(list)))
	for i := range texts {
		texts[i] = printed(&list.Items[i])
		r.reserve(bytesPerItem + len(texts[i]) + len(text(separator)))
	}
	return r.newString(strings.Join(texts, text(separator)))
}

func replace(r *run, v, old, replacement value) value {
	r.reserve(len(v.Text) + strings.Count(text(v), text(old))*len(text(replacement)))
	return r.newString(strings.ReplaceAll(v.Text, old.Text, replacement.Text))
}

func splitString(r *run, v, separator, _ value) value {
	require(text(separator) != "")
	pieces := 1 + strings.Count(text(v), separator.Text)
	r.reserve(pieces * bytesPerItem)
	items := make([]pyjson.Value, 0, pieces)
	for piece := range strings.SplitSeq(v.Text, separator.Text) {
		items = append(items, pyjson.NewString(piece))
	}
	return r.newList(items)
}

func stripper(trim func(s, characters string) string, trimFunc func(string, func(rune) bool) string) func(r *run, v, a, b value) value {
	return func(r *run, v, characters, _ value) value {
		if characters == nil {
			return r.newString(trimFunc(text(v), isSpace))
		}
		return r.newString(trim(text(v), text(characters)))
	}
}

func asJSON(e evaluator, options []argumentOf[evaluator]) evaluator {
	return func(r *run) value {
		v, kwargs := data(e(r)), map[string]jinja.Value{}
		for _, option := range options {
			require(option.keyword == "indent" || option.keyword == "ensure_ascii")
			kwargs[option.keyword] = convert(new(data(option.value(r))))
		}
		w := r.newJSONWriter(nil, kwargs)
		w.out.Grow(min(256+len(v.Text)*9/8, w.maxBytes))
		err := w.tree(&v, 0)
		require(err == nil || errors.Is(err, ErrTooMuchWork))
		r.check(err)
		r.reserve(w.out.Len())
		return r.newString(w.out.String())
	}
}

// typeTests list the kinds that pass.
var typeTests = map[string][]pyjson.Kind{
	"boolean":   {pyjson.False, pyjson.True},
	"false":     {pyjson.False},
	"iterable":  {pyjson.Absent, pyjson.String, pyjson.Array, pyjson.Object},
	"mapping":   {pyjson.Object},
	"none":      {pyjson.Null},
	"sequence":  {pyjson.Absent, pyjson.String, pyjson.Array, pyjson.Object},
	"string":    {pyjson.String},
	"true":      {pyjson.True},
	"undefined": {pyjson.Absent},
}

func typeTest(name string, e evaluator) evaluator {
	switch name {
	case "defined":
		return negate(typeTest("undefined", e))
	case "number":
		return func(r *run) value {
			v := e(r)
			return boolean(v.Kind == pyjson.Number && convertNumber(v).IsNumber())
		}
	}
	kinds := typeTests[name]
	return func(r *run) value {
		kind := e(r).Kind
		require(kinds != nil && (kind != namespaceKind || name == "undefined"))
		return boolean(slices.Contains(kinds, kind))
	}
}

var loopFields = map[string]evaluator{
	"first":    func(r *run) value { return boolean(r.loop.index == 0) },
	"index":    func(r *run) value { return r.newInteger(r.loop.index + 1) },
	"index0":   func(r *run) value { return r.newInteger(r.loop.index) },
	"last":     func(r *run) value { return boolean(r.loop.index == len(r.loop.items)-1) },
	"length":   func(r *run) value { return r.newInteger(len(r.loop.items)) },
	"nextitem": func(r *run) value { return r.loop.item(r.loop.index + 1) },
	"previtem": func(r *run) value { return r.loop.item(r.loop.index - 1) },
}

func (l loopState) item(i int) value {
	if i < 0 || i >= len(l.items) {
		return undefined
	}
	return &l.items[i]
}

func (r *run) callLibraryFunction(name string, arguments []argumentOf[value]) value {
	if name == "namespace" {
		namespace := r.newValue(pyjson.Value{Kind: namespaceKind, Items: make([]pyjson.Value, 0, len(arguments))})
		for _, a := range arguments {
			require(a.keyword != "")
			setMember(namespace, a.keyword, a.value)
		}
		return namespace
	}
	require(len(arguments) > 0 && arguments[len(arguments)-1].keyword == "")
	switch {
	case name == "strftime_now" && len(arguments) == 1:
		now, err := strftime(time.Now(), text(arguments[0].value))
		require(err == nil)
		return r.newString(now)
	case name == "range" && len(arguments) == 1:
		return r.numbersFrom(0, integer(arguments[0].value), 1)
	case name == "range" && len(arguments) == 2:
		return r.numbersFrom(integer(arguments[0].value), integer(arguments[1].value), 1)
	case name == "range" && len(arguments) == 3:
		return r.numbersFrom(integer(arguments[0].value), integer(arguments[1].value), integer(arguments[2].value))
	}
	return decline()
}

func (r *run) numbersFrom(start, stop, step int) value {
	var numbers []pyjson.Value
	for n := start; step > 0 && n < stop || step < 0 && n > stop; n += step {
		require(len(numbers) < maxRange)
		numbers = append(numbers, *r.newInteger(n))
	}
	r.reserve(len(numbers) * bytesPerItem)
	return r.newList(numbers)
}
