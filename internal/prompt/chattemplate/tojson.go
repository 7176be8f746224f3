package chattemplate

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// toJSON is the tojson of transformers: json.dumps with ensure_ascii off.
func (r *rendering) toJSON(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	w := newJSONWriter(args, kwargs, r.meter.limits.outputBytes())
	w.out = r.json[:0]
	w.value(args[0], 0)
	r.json = w.out
	if w.err != nil {
		return args[0], w.err
	}
	return jinja.NewString(string(w.out)), r.meter.charge(len(w.out))
}

// A JSONStyle is how some library writes JSON.
type JSONStyle uint8

const (
	// Python is tojson without arguments.
	Python JSONStyle = iota
	// PythonASCII is json.dumps without arguments.
	PythonASCII
	// CompactSerde is Rust's serde_json, which spells small and large floats in its own way.
	CompactSerde
	// OlderSerde is a release of it that writes no plus in an exponent.
	OlderSerde
	// SpacedSerde has Python's spaces.
	SpacedSerde
)

// Append appends v. It gives up with ErrTooMuchWork if dst would grow beyond maxBytes.
func (s JSONStyle) Append(dst []byte, v pyjson.Value, maxBytes int) ([]byte, error) {
	w := jsonWriter{out: dst, style: s, onlyASCII: s == PythonASCII, comma: ", ", colon: ": ", maxBytes: maxBytes}
	if s == CompactSerde || s == OlderSerde {
		w.comma, w.colon = ",", ":"
	}
	w.tree(&v, 0)
	if w.err != nil {
		return dst, w.err
	}
	return w.out, nil
}

// respell takes a number as Python writes it.
func (s JSONStyle) respell(number string) string {
	mantissa, exponent, found := strings.Cut(number, "e")
	switch {
	case s < CompactSerde || !found:
		return number
	case exponent == "-05":
		value, _ := strconv.ParseFloat(number, 64) // it has just been printed
		return strconv.FormatFloat(value, 'f', -1, 64)
	case s == OlderSerde:
		exponent = strings.TrimPrefix(exponent, "+")
	}
	return mantissa + "e" + strings.Replace(exponent, "-0", "-", 1)
}

func newJSONWriter(args []jinja.Value, kwargs map[string]jinja.Value, maxBytes int) jsonWriter {
	w := jsonWriter{
		onlyASCII: argument(args, kwargs, 1, "ensure_ascii").IsTruthy(),
		sortKeys:  argument(args, kwargs, 4, "sort_keys").IsTruthy(),
		comma:     ", ",
		colon:     ": ",
		maxBytes:  maxBytes,
	}
	if indent := argument(args, kwargs, 2, "indent"); !indent.IsNone() {
		const widest = 64
		w.multiline, w.comma, w.indent = true, ",", str(indent)
		if indent.IsInt() {
			w.indent = strings.Repeat(" ", int(min(max(indent.AsInt(), 0), widest)))
		}
	}
	if separators := argument(args, kwargs, 3, "separators"); !separators.IsNone() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	return w
}

type jsonWriter struct {
	out                            []byte
	style                          JSONStyle
	maxBytes                       int
	comma, colon, indent           string
	multiline, onlyASCII, sortKeys bool
	err                            error // once it is set, no more items are written
}

func (w *jsonWriter) value(v jinja.Value, depth int) {
	switch digits, isLarge := largeInteger(v); {
	case v.IsString():
		w.string(v.AsString())
	case v.IsDict():
		dict := v.AsDict()
		keys := dict.Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		w.container("{}", len(keys), depth, func(i int) {
			w.key(keys[i])
			w.value(dict.Data[keys[i]], depth+1)
		})
	case v.IsList():
		items := v.AsList().Items
		w.container("[]", len(items), depth, func(i int) { w.value(items[i], depth+1) })
	case v.IsNone():
		w.write("null")
	case v.IsBool():
		w.write(strconv.FormatBool(v.AsBool()))
	case v.IsNumber():
		w.write(w.style.respell(v.String()))
	case isLarge:
		w.write(digits)
	default:
		w.err = cmp.Or(w.err, errors.New("the template writes an undefined value as JSON"))
	}
}

// tree is like value, but needs no copy of v in the library's types. It does not sort keys.
func (w *jsonWriter) tree(v *pyjson.Value, depth int) {
	switch v.Kind {
	case pyjson.String:
		w.string(v.Text)
	case pyjson.Object:
		w.container("{}", len(v.Items), depth, func(i int) {
			w.key(v.Items[i].Key)
			w.tree(&v.Items[i], depth+1)
		})
	case pyjson.Array:
		w.container("[]", len(v.Items), depth, func(i int) { w.tree(&v.Items[i], depth+1) })
	default:
		w.value(convertScalar(v), depth)
	}
}

func (w *jsonWriter) container(brackets string, items, depth int, item func(i int)) {
	if depth >= maxCallDepth && items > 0 {
		w.err = ErrTooMuchWork
	}
	w.write(brackets[:1])
	for i := 0; i < items && w.err == nil; i++ {
		if i > 0 {
			w.out = append(w.out, w.comma...)
		}
		w.newline(depth + 1)
		item(i)
	}
	if items > 0 && w.err == nil {
		w.newline(depth)
	}
	w.out = append(w.out, brackets[1])
}

func (w *jsonWriter) newline(depth int) {
	if w.multiline {
		w.out = append(w.out, '\n')
		for range depth {
			w.out = append(w.out, w.indent...)
		}
	}
}

// jsonEscapes is empty for the bytes that stand for themselves.
var jsonEscapes = func() (escapes [256]string) {
	for c := range ' ' {
		escapes[c] = codeUnitEscape(uint16(c))
	}
	for c, escape := range map[byte]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`} {
		escapes[c] = escape
	}
	return escapes
}()

func codeUnitEscape(unit uint16) string {
	return `\u` + strconv.FormatUint(0x10000+uint64(unit), 16)[1:]
}

func (w *jsonWriter) key(name string) {
	w.string(name)
	w.out = append(w.out, w.colon...)
}

func (w *jsonWriter) string(s string) {
	const del = 0x7F
	w.out = append(w.out, '"')
	written := 0
	for i := 0; i < len(s); i = pyjson.SkipPrintable(s, i+1) {
		escape := jsonEscapes[s[i]]
		if escape == "" && (!w.onlyASCII || s[i] < del) {
			continue
		}
		if !w.write(s[written:i]) {
			return
		}
		if escape != "" {
			w.out = append(w.out, escape...)
			written = i + 1
		} else {
			r, size := utf8.DecodeRuneInString(s[i:])
			for _, unit := range utf16.AppendRune(nil, r) {
				w.out = append(w.out, codeUnitEscape(unit)...)
			}
			written = i + size
			i = written - 1
		}
	}
	w.write(s[written:])
	w.out = append(w.out, '"')
}

// write reports whether the text fitted.
func (w *jsonWriter) write(text string) bool {
	if len(w.out)+len(text) > w.maxBytes {
		w.err = ErrTooMuchWork
		return false
	}
	w.out = append(w.out, text...)
	return true
}
