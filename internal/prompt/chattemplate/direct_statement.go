package chattemplate

import (
	"slices"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// An action runs a statement, and says how the loop around it goes on.
type action func(*run) flow

type flow uint8

const (
	flowOn flow = iota
	flowContinue
	flowBreak
)

// until compiles the blocks before the first with one of the keywords, and
// returns that one too. With no keywords it compiles them all.
func (c *compiler) until(keywords ...string) (action, block) {
	var actions []action
	all := func(r *run) flow {
		for _, act := range actions {
			if next := act(r); next != flowOn {
				return next
			}
		}
		return flowOn
	}
	for len(c.blocks) > 0 {
		b := c.blocks[0]
		if c.blocks = c.blocks[1:]; slices.Contains(keywords, b.keyword()) {
			return all, b
		}
		actions = append(actions, c.block(b))
	}
	require(len(keywords) == 0)
	return all, block{}
}

// scope is like until, for the body of a loop or a macro.
func (c *compiler) scope(isLoop bool, keywords ...string) (action, block) {
	defer func(local, inLoop bool) { c.local, c.inLoop = local, inLoop }(c.local, c.inLoop)
	c.local, c.inLoop = true, isLoop
	return c.until(keywords...)
}

func (c *compiler) block(b block) action {
	switch b.kind {
	case blockText:
		return func(r *run) flow { r.write(b.text); return flowOn }
	case blockOutput:
		return c.output(b.tokens)
	}
	switch keyword, tokens := b.keyword(), b.tokens[1:]; keyword {
	case "if":
		return c.branch(tokens)
	case "for":
		body, end := c.scope(true, "endfor", "else")
		if end.keyword() == "else" {
			c.until("endfor")
		}
		return attempt(func() action { require(end.keyword() == "endfor"); return c.forLoop(tokens, body) })
	case "set":
		if target, source, ok := cut(tokens, "="); ok {
			return attempt(func() action { return c.assign(target, c.expression(source)) })
		}
		body, _ := c.until("endset")
		return attempt(func() action { return c.assign(tokens, func(r *run) value { return r.capture(body) }) })
	case "macro":
		body, _ := c.scope(false, "endmacro")
		return attempt(func() action { return c.macro(tokens, body) })
	case "break":
		return func(*run) flow { return flowBreak }
	case "continue":
		return func(*run) flow { return flowContinue }
	case "generation", "endgeneration":
		return func(*run) flow { return flowOn }
	case "call", "filter":
		c.until("end" + keyword)
	}
	return func(*run) flow { panic(halt{errDeclined}) }
}

// output writes the terms of a sum one by one, as the rewrite does.
func (c *compiler) output(tokens []token) action {
	var terms []evaluator
	for _, term := range stringTerms(tokens) {
		terms = append(terms, c.expression(term))
	}
	if len(terms) == 1 {
		return func(r *run) flow { r.write(printed(terms[0](r))); return flowOn }
	}
	return func(r *run) flow {
		for _, term := range terms {
			r.write(text(term(r)))
		}
		return flowOn
	}
}

func (c *compiler) branch(tokens []token) action {
	condition := c.expression(tokens)
	then, end := c.until("elif", "else", "endif")
	otherwise := func(*run) flow { return flowOn }
	switch end.keyword() {
	case "elif":
		otherwise = c.branch(end.tokens[1:])
	case "else":
		otherwise, _ = c.until("endif")
	}
	return func(r *run) flow {
		if truthy(condition(r)) {
			return then(r)
		}
		return otherwise(r)
	}
}

func (c *compiler) assign(target []token, source evaluator) action {
	require(len(target) == 1 || len(target) == 3 && target[1].is(".") && target[2].kind == tokenName)
	name := c.name(target[0])
	switch {
	case len(target) == 3:
		return func(r *run) flow {
			v := source(r)
			setMember(r.lookUp(name), target[2].text, v)
			return flowOn
		}
	case c.local:
		return func(r *run) flow { r.bind(name, source(r)); return flowOn }
	}
	return func(r *run) flow { r.globals[name] = source(r); return flowOn }
}

func (c *compiler) forLoop(tokens []token, body action) action {
	target, tokens, _ := cut(tokens, "in")
	tokens, test, filtered := cut(tokens, "if")
	bind, source, condition := c.loopTarget(target), c.expression(tokens), c.expression(test)
	return func(r *run) flow {
		items := r.iterate(source(r))
		outer, locals := r.loop, len(r.locals)
		if filtered {
			var kept []pyjson.Value
			for i := range items {
				r.reserve(bytesPerStep)
				if bind(r, &items[i]); truthy(condition(r)) {
					kept = append(kept, items[i])
				}
				r.locals = r.locals[:locals]
			}
			items = kept
		}
		for i, next := 0, flowOn; i < len(items) && next != flowBreak; i++ {
			r.reserve(bytesPerStep)
			r.loop = loopState{items, i}
			bind(r, &items[i])
			next = body(r)
			r.locals = r.locals[:locals]
		}
		r.loop = outer
		return flowOn
	}
}

func (c *compiler) loopTarget(target []token) func(r *run, item value) {
	require(len(target) == 1 || len(target) == 3 && target[1].is(","))
	first, last := c.name(target[0]), c.name(target[len(target)-1])
	if len(target) == 1 {
		return func(r *run, item value) { r.bind(first, item) }
	}
	return func(r *run, item value) {
		require(item.Kind == pyjson.Array && len(item.Items) == 2)
		r.bind(first, &item.Items[0])
		r.bind(last, &item.Items[1])
	}
}

type macro struct {
	parameters []parameter
	body       action
}

type parameter struct {
	name     int
	keyword  string
	fallback evaluator
}

// macro takes only those at the top level, which see no variables but globals.
func (c *compiler) macro(tokens []token, body action) action {
	require(!c.local && len(tokens) == 2 && tokens[1].is("("))
	m := &macro{body: body}
	for _, declared := range splitAtCommas(tokens[1].inside) {
		name, fallback, optional := cut(declared, "=")
		require(len(name) == 1)
		p := parameter{c.name(name[0]), name[0].text, constant(undefined)}
		if optional {
			p.fallback = c.expression(fallback)
		}
		m.parameters = append(m.parameters, p)
	}
	function := &pyjson.Value{Kind: functionKind}
	c.macros[function] = m
	return c.assign(tokens[:1], constant(function))
}

func (m *macro) call(r *run, arguments []argumentOf[value]) value {
	r.check(r.meter.enter())
	frame, used := r.frame, 0
	r.frame = len(r.locals)
	for i, p := range m.parameters {
		given := slices.IndexFunc(arguments, func(a argumentOf[value]) bool { return a.keyword == p.keyword })
		if i < len(arguments) && arguments[i].keyword == "" {
			given = i
		}
		if given < 0 {
			r.bind(p.name, p.fallback(r))
			continue
		}
		r.bind(p.name, arguments[given].value)
		used++
	}
	require(used == len(arguments))
	result := r.capture(m.body)
	r.locals, r.frame = r.locals[:r.frame], frame
	r.meter.depth--
	return result
}
