package chattemplate

import (
	"slices"
	"strings"
)

func isKeyword(t token) bool {
	return slices.Contains([]string{"and", "or", "not", "in", "is", "if", "else"}, t.text)
}

func isSlice(t token) bool {
	return t.is("[") && slices.ContainsFunc(t.inside, func(t token) bool { return t.is(":") })
}

// constantKey returns the string literal that a group starts with, or "".
func constantKey(group token) string {
	if len(group.inside) == 0 || group.inside[0].kind != tokenString {
		return ""
	}
	literal := group.inside[0].text
	return literal[1 : len(literal)-1]
}

// tuple is like expression, but keeps a bare "a, b" one value.
func (r *rewriter) tuple(tokens []token) string {
	if _, _, several := cut(tokens, ","); several {
		return "(" + r.expression(tokens) + ")"
	}
	return r.expression(tokens)
}

func (r *rewriter) expression(tokens []token) string {
	// The library would add anything to a string, where Python raises.
	if terms := stringTerms(tokens); len(terms) > 1 {
		return r.call("concat", r.expressions(terms)...)
	}
	var pieces []string
	for len(tokens) > 0 {
		var piece string
		switch t := tokens[0]; {
		case t.is("|") && len(tokens) > 1:
			piece, tokens = r.withArguments(r.filter(tokens[1].text, tokens[2:]), tokens[2:])
		case t.is("is") && len(tokens) > 1:
			piece, tokens = r.test(tokens[1:])
		case t.kind == tokenOperator || isKeyword(t):
			piece, tokens = t.text, tokens[1:]
		default:
			piece, tokens = r.operand(tokens)
		}
		pieces = append(pieces, piece)
	}
	return strings.Join(pieces, " ")
}

func (r *rewriter) expressions(terms [][]token) []string {
	texts := make([]string, len(terms))
	for i, term := range terms {
		texts[i] = r.expression(term)
	}
	return texts
}

func (r *rewriter) group(t token) string { return t.text + r.expression(t.inside) + closers[t.text] }

func (r *rewriter) withArguments(name string, tokens []token) (string, []token) {
	if len(tokens) > 0 && tokens[0].is("(") {
		return name + r.group(tokens[0]), tokens[1:]
	}
	return name, tokens
}

// filter rewrites the name of a filter, given the tokens that follow it. The
// library's filters cannot be overridden, so ours have other names.
func (r *rewriter) filter(name string, rest []token) string {
	if filters[name] != nil {
		return "| " + r.helper(name)
	}
	switch name {
	case "unique":
		return "| " + r.helper("quadratic") + " | " + name
	case "join":
		check := r.helper("joinable")
		// Both filters evaluate the arguments, which is safe only if those call nothing.
		if len(rest) > 0 && !mentions(rest[0].inside, "(") {
			check, _ = r.withArguments(check, rest)
		}
		return "| " + r.helper("linear") + " | " + check + " | " + name
	case "batch", "items", "list", "map", "max", "min", "reject", "rejectattr", "reverse", "select", "selectattr", "sort", "sum":
		return "| " + r.helper("linear") + " | " + name
	}
	return "| " + name
}

// test rewrites what follows "is".
func (r *rewriter) test(tokens []token) (string, []token) {
	text := "is "
	if tokens[0].is("not") && len(tokens) > 1 {
		text, tokens = "is not ", tokens[1:]
	}
	if tokens[0].is("iterable") || tokens[0].is("sequence") {
		text = "| " + r.helper("undefined_as_list") + " " + text
	}
	return r.withArguments(text+tokens[0].text, tokens[1:])
}

// operand rewrites a value with the attributes, subscripts and calls that follow it.
func (r *rewriter) operand(tokens []token) (string, []token) {
	first := tokens[0]
	text := first.text
	tokens = tokens[1:]
	switch first.kind {
	case tokenGroup:
		text = r.group(first)
	case tokenName:
		r.names[text] = true
	case tokenString:
		for ; len(tokens) > 0 && tokens[0].kind == tokenString; tokens = tokens[1:] {
			text += " " + tokens[0].text
		}
	}

	// Jinja raises on a member of an undefined value. That matters, because the
	// worker then renders again with tools of another shape.
	defined := func() string {
		switch {
		case r.defined[text]:
			return text
		case first.kind == tokenName && !strings.Contains(text, "("):
			// This spares the usual value a call. It has no effects, so it may be read twice.
			return "(" + text + " or " + r.call("defined", text) + ")"
		}
		return r.call("defined", text)
	}
	for len(tokens) > 0 {
		switch t := tokens[0]; {
		case t.is(".") && len(tokens) > 2 && tokens[2].is("(") && methods[tokens[1].text] != nil:
			text, tokens = r.method(text, tokens[1].text, tokens[2].inside), tokens[3:]
		case t.is(".") && len(tokens) > 1 && tokens[1].kind == tokenNumber:
			// The library takes x.0 only of a list. The lexer reads x.0.1 as x and a float.
			for index := range strings.SplitSeq(tokens[1].text, ".") {
				text = defined() + "[" + index + "]"
			}
			tokens = tokens[2:]
		case t.is(".") && len(tokens) > 1:
			r.keys[tokens[1].text] = true
			if tokens[1].is("get") && len(tokens) > 2 {
				r.keys[constantKey(tokens[2])] = true
			}
			text, tokens = defined()+"."+tokens[1].text, tokens[2:]
		case isSlice(t):
			text, tokens = r.call("copied", defined()+r.group(t)), tokens[1:]
		case t.is("["):
			r.keys[constantKey(t)] = true
			text, tokens = defined()+r.group(t), tokens[1:]
		case t.is("(") && text == "loop":
			text, tokens = r.call("leave", "loop("+r.call("enter", r.expression(t.inside))+")"), tokens[1:]
		case t.is("("):
			text, tokens = text+r.group(t), tokens[1:]
		default:
			return text, tokens
		}
	}
	return text, nil
}

func (r *rewriter) method(receiver, name string, arguments []token) string {
	if len(arguments) == 0 {
		return r.call("str_"+name, receiver)
	}
	return r.call("str_"+name, receiver, r.expression(arguments))
}
