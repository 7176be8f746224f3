package chattemplate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// An evaluator computes an expression.
type evaluator func(*run) value

func constant(v value) evaluator { return func(*run) value { return v } }

// A parser compiles one expression, with Jinja's precedence.
type parser struct {
	*compiler
	tokens []token // those still to be read
}

func (c *compiler) expression(tokens []token) evaluator {
	return attempt(func() evaluator {
		p := &parser{c, tokens}
		whole := p.conditional()
		require(len(p.tokens) == 0)
		return whole
	})
}

func (p *parser) sees(text string) bool { return len(p.tokens) > 0 && p.tokens[0].is(text) }

// accept skips the texts if they come next.
func (p *parser) accept(texts ...string) bool {
	if len(p.tokens) < len(texts) || !slices.EqualFunc(p.tokens[:len(texts)], texts, token.is) {
		return false
	}
	p.tokens = p.tokens[len(texts):]
	return true
}

func (p *parser) next() token {
	require(len(p.tokens) > 0)
	t := p.tokens[0]
	p.tokens = p.tokens[1:]
	return t
}

func (p *parser) word() string {
	t := p.next()
	require(t.kind == tokenName)
	return t.text
}

// splitAtCommas allows one at the end.
func splitAtCommas(tokens []token) (parts [][]token) {
	for len(tokens) > 0 {
		var part []token
		part, tokens, _ = cut(tokens, ",")
		parts = append(parts, part)
	}
	return parts
}

func (p *parser) conditional() evaluator {
	then := p.logic("or")
	if !p.accept("if") {
		return then
	}
	condition, otherwise := p.logic("or"), constant(undefined)
	if p.accept("else") {
		otherwise = p.conditional()
	}
	return func(r *run) value {
		if truthy(condition(r)) {
			return then(r)
		}
		return otherwise(r)
	}
}

// logic reads a chain of "or", or of "and".
func (p *parser) logic(operator string) evaluator {
	var left evaluator
	isOr := operator == "or"
	if isOr {
		left = p.logic("and")
	} else {
		left = p.comparison()
	}
	if !p.accept(operator) {
		return left
	}
	right := p.logic(operator)
	return func(r *run) value {
		if v := left(r); truthy(v) == isOr {
			return v
		}
		return right(r)
	}
}

func negate(e evaluator) evaluator { return func(r *run) value { return boolean(!truthy(e(r))) } }

func (p *parser) comparison() evaluator {
	if p.accept("not") {
		return negate(p.comparison())
	}
	left := p.arithmetic(0)
	negated := p.accept("not")
	if len(p.tokens) == 0 || comparisons[p.tokens[0].text] == nil {
		require(!negated)
		return left
	}
	require(!negated || p.sees("in"))
	holds := comparisons[p.next().text]
	right := p.arithmetic(0)
	return func(r *run) value { return boolean(holds(left(r), right(r)) != negated) }
}

func (p *parser) arithmetic(level int) evaluator {
	if level == len(operators) {
		return p.filtered()
	}
	e := p.arithmetic(level + 1)
	for len(p.tokens) > 0 && operators[level][p.tokens[0].text] != nil {
		apply := operators[level][p.next().text]
		left, right := e, p.arithmetic(level+1)
		e = func(r *run) value { return apply(r, left(r), right(r)) }
	}
	return e
}

// filtered reads an operand with its filters and tests.
func (p *parser) filtered() evaluator {
	e := p.operand()
	for {
		switch {
		case p.accept("|", "tojson"):
			e = asJSON(e, p.arguments())
		case p.accept("|"):
			e = directFilters[p.word()].of(e, p.arguments())
		case p.accept("is", "not"):
			e = negate(typeTest(p.word(), e))
		case p.accept("is"):
			e = typeTest(p.word(), e)
		default:
			return e
		}
	}
}

// operand reads a value with the attributes, subscripts and methods that follow it.
func (p *parser) operand() evaluator {
	e := p.atom()
	for {
		switch owner := e; {
		case p.accept("."):
			if name := p.word(); p.sees("(") {
				e = directMethods[name].of(owner, p.arguments())
			} else {
				e = attribute(owner, name)
			}
		case p.sees("[") && isSlice(p.tokens[0]):
			e = p.slice(owner, p.next().inside)
		case p.sees("["):
			key := p.expression(p.next().inside)
			e = func(r *run) value { return subscript(owner(r), key(r)) }
		default:
			return e
		}
	}
}

func (p *parser) slice(owner evaluator, tokens []token) evaluator {
	bounds := [...]evaluator{constant(none), constant(none), constant(none)}
	for i := range bounds {
		var bound []token
		if bound, tokens, _ = cut(tokens, ":"); len(bound) > 0 {
			bounds[i] = p.expression(bound)
		}
	}
	require(len(tokens) == 0)
	return func(r *run) value { return r.slice(owner(r), bounds[0](r), bounds[1](r), bounds[2](r)) }
}

func (p *parser) atom() evaluator {
	switch t := p.next(); {
	case t.kind == tokenString:
		return p.stringLiteral(t.text)
	case t.kind == tokenNumber:
		return integerLiteral(t.text)
	case t.is("-"):
		return integerLiteral("-" + p.next().text)
	case t.is("(") && len(t.inside) > 0 && !slices.ContainsFunc(t.inside, func(t token) bool { return t.is(",") }):
		return p.expression(t.inside)
	case t.is("("), t.is("["):
		return p.list(t.inside)
	case t.is("{"):
		return p.dict(t.inside)
	case constants[t.text] != nil:
		return constant(constants[t.text])
	case t.is("loop") && p.inLoop && p.accept("."):
		field := loopFields[p.word()]
		require(field != nil)
		return field
	case p.sees("("):
		return p.call(p.name(t), p.arguments())
	default:
		name := p.name(t)
		return func(r *run) value { return r.lookUp(name) }
	}
}

// stringLiteral has the library decode the escapes.
func (p *parser) stringLiteral(source string) evaluator {
	for len(p.tokens) > 0 && p.tokens[0].kind == tokenString {
		source += " " + p.next().text
	}
	literal, err := jinja.Compile("{{ " + source + " }}")
	require(err == nil)
	decoded, err := literal.RenderValues(nil)
	require(err == nil)
	return constant(new(pyjson.NewString(decoded)))
}

func integerLiteral(source string) evaluator {
	n, err := strconv.Atoi(source)
	require(err == nil)
	return constant(&pyjson.Value{Kind: pyjson.Number, Text: strconv.Itoa(n)})
}

// list also stands for a tuple. The two differ only when compared or printed,
// and the direct renderer does neither.
func (p *parser) list(tokens []token) evaluator {
	var elements []evaluator
	for _, element := range splitAtCommas(tokens) {
		elements = append(elements, p.expression(element))
	}
	return func(r *run) value {
		items := make([]pyjson.Value, len(elements))
		for i, element := range elements {
			items[i] = data(element(r))
		}
		return r.newList(items)
	}
}

func (p *parser) dict(tokens []token) evaluator {
	var keys, values []evaluator
	for _, pair := range splitAtCommas(tokens) {
		key, v, _ := cut(pair, ":")
		keys, values = append(keys, p.expression(key)), append(values, p.expression(v))
	}
	return func(r *run) value {
		dict := r.newValue(pyjson.Value{Kind: pyjson.Object})
		for i := range keys {
			key := text(keys[i](r))
			put(dict, key, values[i](r))
		}
		return dict
	}
}

type argumentOf[T any] struct {
	keyword string // "" if given by position
	value   T
}

// arguments reads those in parentheses, if any come next.
func (p *parser) arguments() (all []argumentOf[evaluator]) {
	if !p.sees("(") {
		return nil
	}
	var keywords []string
	for _, tokens := range splitAtCommas(p.next().inside) {
		var keyword string
		if len(tokens) > 2 && tokens[0].kind == tokenName && tokens[1].is("=") {
			keyword, tokens = tokens[0].text, tokens[2:]
			require(!slices.Contains(keywords, keyword))
			keywords = append(keywords, keyword)
		}
		require(keyword != "" || keywords == nil)
		all = append(all, argumentOf[evaluator]{keyword, p.expression(tokens)})
	}
	return all
}

func (p *parser) call(name int, arguments []argumentOf[evaluator]) evaluator {
	macros := p.macros
	return func(r *run) value {
		function := r.lookUp(name)
		require(function.Kind == functionKind)
		values := make([]argumentOf[value], 0, 8)
		for _, a := range arguments {
			values = append(values, argumentOf[value]{a.keyword, a.value(r)})
		}
		if m := macros[function]; m != nil {
			return m.call(r, values)
		}
		return r.callLibraryFunction(function.Text, values)
	}
}

var comparisons = map[string]func(a, b value) bool{
	"==": equal,
	"!=": func(a, b value) bool { return !equal(a, b) },
	"<":  func(a, b value) bool { return integer(a) < integer(b) },
	"<=": func(a, b value) bool { return integer(a) <= integer(b) },
	">":  func(a, b value) bool { return integer(a) > integer(b) },
	">=": func(a, b value) bool { return integer(a) >= integer(b) },
	"in": func(item, container value) bool {
		switch container.Kind {
		case pyjson.String:
			return strings.Contains(container.Text, text(item))
		case pyjson.Object:
			return member(container, text(item)) != nil
		}
		items := elements(container)
		for i := range items {
			if equal(item, &items[i]) {
				return true
			}
		}
		return false
	},
}

// operators are by precedence, the loosest first.
var operators = []map[string]func(r *run, a, b value) value{
	{
		"+": (*run).add,
		"-": func(r *run, a, b value) value { return r.newInteger(integer(a) - integer(b)) },
	},
	{"~": func(r *run, a, b value) value { return r.joined(printed(a), printed(b)) }},
	{"%": func(r *run, a, b value) value {
		require(integer(a) >= 0 && integer(b) > 0)
		return r.newInteger(integer(a) % integer(b))
	}},
}
