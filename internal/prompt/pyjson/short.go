package pyjson

// ShortBytes is where [Scalar] and [Members] cut a text. It is far more than a
// name or a flag takes, and spares them a copy of whatever a client sends instead.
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
