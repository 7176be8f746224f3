package chattemplate

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// The direct renderer runs the common part of Jinja on the request's own values,
// with none of the library's maps and copies. It knows each operation only for
// the types on which its meaning is plain. At anything else, an error included,
// it declines, and the library renders the chat from the start. It changes no
// input and remembers nothing, so declining costs only time.

var errDeclined = errors.New("the direct renderer leaves this to the library")

// A halt is the panic that ends a direct run.
type halt struct{ err error }

func decline() value { panic(halt{errDeclined}) }

func require(known bool) {
	if !known {
		decline()
	}
}

func recoverHalt(err *error) {
	if cause := recover(); cause != nil {
		halted, ok := cause.(halt)
		if !ok {
			panic(cause)
		}
		*err = halted.err
	}
}

// A program is a template compiled for the direct renderer.
type program struct {
	body   action
	names  map[string]int // an index into globals
	start  []value        // the globals, before the variables are bound
	macros map[value]*macro
	runs   sync.Pool
}

// A run is the state of one direct render.
type run struct {
	rendering
	globals []value
	// locals are what loops and macros have bound, the latest last. Those
	// before frame belong to the callers of the running macro.
	locals []binding
	frame  int
	loop   loopState
	made   []pyjson.Value // the newest of the values that were computed
}

type binding struct {
	name  int
	value value
}

type loopState struct {
	items []pyjson.Value
	index int
}

// render is like Template.Render, or else returns errDeclined.
func (p *program) render(limits Limits, dst []byte, variables pyjson.Value) (out []byte, err error) {
	r, ok := p.runs.Get().(*run)
	if !ok {
		r = new(run)
	}
	defer func() {
		r.forget()
		p.runs.Put(r)
	}()
	out = dst
	defer recoverHalt(&err)

	r.rendering = rendering{out: dst, start: len(dst), meter: meter{limits: limits}}
	r.globals = append(r.globals, p.start...)
	members := variables.Members()
	for i := range members {
		if name, ok := p.names[members[i].Key]; ok {
			r.globals[name] = &members[i]
			r.meter.measure(&members[i])
		}
	}
	r.check(r.meter.start())
	require(p.body(r) == flowOn)
	return r.out, nil
}

// forget keeps the buffers, but nothing of the chat.
func (r *run) forget() {
	clear(r.globals)
	clear(r.locals[:cap(r.locals)])
	clear(r.made)
	*r = run{globals: r.globals[:0], locals: r.locals[:0], made: r.made[:0]}
}

func (r *run) check(err error) {
	if err != nil {
		panic(halt{err})
	}
}

// reserve accounts for bytes that are about to be copied.
func (r *run) reserve(bytes int) {
	if bytes > r.meter.limits.outputBytes() {
		r.check(ErrTooMuchWork)
	}
	r.check(r.meter.charge(bytes))
}

func (r *run) lookUp(name int) value {
	for _, local := range slices.Backward(r.locals[r.frame:]) {
		if local.name == name {
			return local.value
		}
	}
	return r.globals[name]
}

func (r *run) bind(name int, v value) { r.locals = append(r.locals, binding{name, v}) }

func (r *run) write(text string) {
	if len(r.out)-r.start+len(text) > r.meter.limits.outputBytes() {
		r.check(ErrTooMuchWork)
	}
	r.reserve(len(text))
	r.out = append(r.out, text...)
}

// capture returns what body writes.
func (r *run) capture(body action) value {
	start := len(r.out)
	require(body(r) == flowOn)
	text := string(r.out[start:])
	r.out = r.out[:start]
	return r.newString(text)
}

// A compiler turns blocks into a program.
type compiler struct {
	*program
	blocks        []block // those still to be read
	local, inLoop bool
}

// compileDirect takes blocks that the library has accepted.
func compileDirect(blocks []block) *program {
	c := &compiler{program: &program{names: map[string]int{}, macros: map[value]*macro{}}, blocks: blocks}
	c.body = attempt(func() action {
		body, _ := c.until()
		return body
	})
	return c.program
}

// attempt returns what compile does or, if that declines, a stand-in that
// declines when it is reached. A rare branch then costs only the chats that take it.
func attempt[T ~func(*run) R, R any](compile func() T) (compiled T) {
	compiled = func(*run) R { panic(halt{errDeclined}) }
	defer recoverHalt(new(error))
	return compile()
}

var (
	// libraryFunctions are defined in every template.
	libraryFunctions = []string{"cycler", "dict", "joiner", "namespace", "raise_exception", "range", "strftime_now"}
	// implicitNames are bound by the library itself, in places.
	implicitNames = []string{"caller", "kwargs", "loop", "varargs"}
)

// name returns the index of a variable.
func (c *compiler) name(t token) int {
	require(t.kind == tokenName && !isKeyword(t) && constants[t.text] == nil && !slices.Contains(implicitNames, t.text))
	require(!strings.HasPrefix(t.text, helperPrefix) && !strings.HasPrefix(t.text, "__"))
	if _, known := c.names[t.text]; !known {
		start := undefined
		if slices.Contains(libraryFunctions, t.text) {
			start = &pyjson.Value{Kind: functionKind, Text: t.text}
		}
		c.names[t.text], c.start = len(c.start), append(c.start, start)
	}
	return c.names[t.text]
}
