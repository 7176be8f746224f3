package pyjson

// ShortBytes is where [Scalar] and [Members] cut a text. A name or a flag is far
// shorter, and the cut avoids copying a huge string that a client sends in its place.
const ShortBytes = 2048

// Scalar reads a string, a number, a boolean or null, and cuts its Text to
// [ShortBytes]. Anything else comes back absent.
func Scalar(text string) Value {
	if first := at(text, skipSpace(text, 0)); first == 0 || first == '[' || first == '{' {
		return Value{}
	}
	p := Parser{short: true}
	v, _ := p.Parse(text) // absent on an error
	v.Text = cutShort(v.Text)
	return v
}

func cutShort(text string) string { return text[:min(len(text), ShortBytes)] }
