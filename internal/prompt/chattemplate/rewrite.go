package chattemplate

import (
	"fmt"
	"slices"
	"strings"
)

// helperPrefix starts the names that the rewrite adds to a template.
const helperPrefix = "warmpath__"

// A rewriter writes a template out again, calling the helpers of a rendering.
type rewriter struct {
	out strings.Builder
	// captures counts the open blocks whose output becomes a string. Output
	// outside them goes straight into the caller's buffer.
	captures int
	// shown are the latest outputs, which one call will write, since a call costs more than an argument.
	shown []string

	names            map[string]bool // variables and helpers
	keys             map[string]bool // attributes and constant keys
	defined          map[string]bool // variables that are not worth a check before each use
	loopsOverContent bool
}

func rewrite(blocks []block) *rewriter {
	r := &rewriter{names: map[string]bool{}, keys: map[string]bool{}, defined: map[string]bool{"loop": true, "messages": true, "ns": true}}
	if slices.ContainsFunc(blocks, isRecursiveLoop) {
		r.captures++
	}
	for _, b := range hoistSearches(blocks) {
		switch b.kind {
		case blockText:
			r.output([]token{{kind: tokenString, text: "'" + literalEscapes.Replace(b.text) + "'"}})
		case blockOutput:
			r.output(b.tokens)
		case blockStatement:
			r.statement(b.keyword(), b.tokens[1:])
		}
	}
	r.writeShown()
	return r
}

var literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func isRecursiveLoop(b block) bool {
	return b.keyword() == "for" && b.tokens[len(b.tokens)-1].is("recursive")
}

func (r *rewriter) helper(name string) string {
	r.names[helperPrefix+name] = true
	return helperPrefix + name
}

func (r *rewriter) call(helper string, arguments ...string) string {
	return r.helper(helper) + "(" + strings.Join(arguments, ", ") + ")"
}

func (r *rewriter) writeTag(parts ...string) {
	r.writeShown()
	fmt.Fprintf(&r.out, "{%% %s %%}", strings.Join(parts, " "))
}

func (r *rewriter) writeOutput(expression string) {
	r.writeShown()
	fmt.Fprintf(&r.out, "{{ %s }}", expression)
}

func (r *rewriter) writeShown() {
	if shown := r.shown; len(shown) > 0 {
		r.shown = nil
		r.writeOutput(r.call("show", shown...))
	}
}

// output writes the terms of 'a' + b + c one by one, which saves copying each
// message several times over.
func (r *rewriter) output(tokens []token) {
	terms := r.expressions(stringTerms(tokens))
	switch {
	case r.captures == 0 && len(terms) == 1:
		if mentions(tokens, "(") {
			r.writeShown() // a call may change a list that is to be shown before it
		}
		r.shown = append(r.shown, terms[0])
	case r.captures == 0:
		r.writeOutput(r.call("emit", terms...))
	case len(tokens) == 1 && tokens[0].kind == tokenString && len(tokens[0].text) < bytesPerStep:
		r.writeOutput(terms[0]) // a short literal is covered by the step of its loop or macro
	default:
		r.writeOutput(r.call("concat", terms...))
	}
}

// stringTerms cuts a sum of strings into its terms, and leaves anything else whole.
func stringTerms(tokens []token) [][]token {
	var terms [][]token
	start, hasText := 0, false
	for i, t := range tokens {
		switch {
		case t.is("+") && i > start:
			terms, start = append(terms, tokens[start:i]), i+1
		case t.kind == tokenOperator && !t.is(".") && !t.is("|") && !t.is("~"), isKeyword(t):
			return [][]token{tokens}
		case isText(t) && i == start && (i+1 == len(tokens) || tokens[i+1].is("+")):
			hasText = true
		}
	}
	if !hasText {
		return [][]token{tokens}
	}
	return append(terms, tokens[start:])
}

// isText is true for what is known to be a string.
func isText(t token) bool { return t.kind == tokenString || t.is("bos_token") || t.is("eos_token") }

func (r *rewriter) statement(keyword string, tokens []token) {
	switch keyword {
	case "generation", "endgeneration": // these only mark spans for training
	case "for":
		r.loop(tokens)
	case "set":
		if target, value, ok := cut(tokens, "="); ok {
			r.assign(target, value)
			return
		}
		r.captures++
		r.writeTag("set", r.verbatim(tokens))
	case "macro":
		r.captures++
		r.writeTag("macro", r.verbatim(tokens))
		r.writeOutput(r.call("enter", append([]string{"''"}, parameterNames(tokens)...)...))
	case "endmacro":
		r.captures--
		r.writeOutput(r.call("leave", "''"))
		r.writeTag("endmacro")
	case "call", "filter":
		r.captures++
		r.writeTag(keyword, r.verbatim(tokens))
	case "endset", "endcall", "endfilter":
		r.captures--
		r.writeTag(keyword)
	default:
		r.writeTag(keyword, r.expression(tokens))
	}
}

// parameterNames takes a macro's signature, such as name(a, b=1).
func parameterNames(signature []token) (names []string) {
	if len(signature) < 2 {
		return nil
	}
	parameters := signature[1].inside
	for i, t := range parameters {
		if t.kind == tokenName && (i == 0 || parameters[i-1].is(",")) {
			names = append(names, t.text)
		}
	}
	return names
}

func (r *rewriter) assign(target, value []token) {
	text := r.tuple(value)
	if mayCopy(value) {
		text = r.call("copied", text)
	}
	r.writeTag("set", r.verbatim(target), "=", text)
}

// mayCopy is false for an expression that only picks or compares values.
func mayCopy(tokens []token) bool {
	return mentions(tokens, "+", "~", "*", "%", "|", "(")
}

func (r *rewriter) loop(tokens []token) {
	target, source, _ := cut(tokens, "in")
	source, _, recursive := cut(source, "recursive")
	source, condition, filtered := cut(source, "if")
	r.loopsOverContent = r.loopsOverContent || isMessageContent(source)

	for _, t := range target {
		r.defined[t.text] = true
	}

	parts := []string{"for", r.verbatim(target), "in", r.call("iterate", r.tuple(source))}
	if filtered {
		parts = append(parts, "if", r.call("step", r.expression(condition)))
	}
	if recursive {
		parts = append(parts, "recursive")
	}
	r.writeTag(parts...)
	r.writeOutput(r.call("round"))
}

// isMessageContent matches message.content and the like, perhaps sliced or filtered.
func isMessageContent(tokens []token) bool {
	if len(tokens) < 2 || !slices.Contains([]string{"message", "msg", "m"}, tokens[0].text) {
		return false
	}
	rest := tokens[2:]
	if tokens[1].is(".") && len(rest) > 0 && rest[0].is("content") {
		rest = rest[1:]
	} else if !tokens[1].is("[") || constantKey(tokens[1]) != "content" {
		return false
	}
	for len(rest) > 0 && isSlice(rest[0]) {
		rest = rest[1:]
	}
	return len(rest) == 0 || rest[0].is("|")
}

// cut splits tokens at the first that is the separator.
func cut(tokens []token, separator string) (before, after []token, found bool) {
	for i, t := range tokens {
		if t.is(separator) && (i == 0 || !tokens[i-1].is(".")) {
			return tokens[:i], tokens[i+1:], true
		}
	}
	return tokens, nil, false
}

// verbatim writes tokens back unchanged, where a statement wants plain names.
func (r *rewriter) verbatim(tokens []token) string {
	var text strings.Builder
	for i, t := range tokens {
		if i > 0 && !t.is(".") && !tokens[i-1].is(".") && t.kind != tokenGroup {
			text.WriteByte(' ')
		}
		text.WriteString(t.text)
		switch t.kind {
		case tokenGroup:
			text.WriteString(r.verbatim(t.inside) + closers[t.text])
		case tokenName:
			r.names[t.text] = true
		}
	}
	return text.String()
}
