package routertest

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

// Names and text on the wire.
const (
	RoutingKeyHeader = "X-Smg-Routing-Key"
	ChatPath         = "/v1/chat/completions"
	ResponsesPath    = "/v1/responses"
	KeepAlive        = "\n\n"
)

// A Route knows how to put a prompt in a body.
type Route struct {
	Path string
	// Fields is a format for the members that hold the prompt.
	Fields  string
	streams bool
}

// StreamingRoutes lists the routes that can stream.
var StreamingRoutes = []Route{
	{"/generate", `"text":%q`, true},
	{ChatPath, `"messages":[{"role":"user","content":%q}]`, true},
	{"/v1/completions", `"prompt":%q`, true},
	{"/v1/messages", `"max_tokens":9,"messages":[{"role":"user","content":%q}]`, true},
	{ResponsesPath, `"input":%q`, true},
}

// AllRoutes lists the routes that take a prompt.
var AllRoutes = append([]Route{
	{"/v1/embeddings", `"input":%q`, false},
	{"/v1/rerank", `"query":%q,"documents":["a","b"]`, false},
	{"/v1/classify", `"input":%q`, false},
	{"/v1/score", `"query":%q,"items":["a","b"],"label_token_ids":[1]`, false},
	{"/v1/messages/count_tokens", `"messages":[{"role":"user","content":%q}]`, false},
}, StreamingRoutes...)

// Body asks for usage on a stream, so the router has nothing to add.
func (r Route) Body(prompt string, stream bool) string {
	body := `{"model":"m",` + fmt.Sprintf(r.Fields, prompt)
	if stream && r.streams {
		body += `,"stream":true,"stream_options":{"include_usage":true}`
	}
	return body + "}"
}

func (r Route) name() string { return strings.ReplaceAll(r.Path[1:], "/", "_") }

// EachMode runs a subtest for every route, streamed where it can be and not.
func EachMode(t *testing.T, routes []Route, test func(t *testing.T, route Route, stream bool)) {
	for _, route := range routes {
		t.Run(route.name(), func(t *testing.T) { test(t, route, false) })
		if route.streams {
			t.Run(route.name()+" streamed", func(t *testing.T) { test(t, route, true) })
		}
	}
}

// EachStream runs a subtest for every route that can stream.
func EachStream(t *testing.T, test func(t *testing.T, route Route)) {
	for _, route := range StreamingRoutes {
		t.Run(route.name(), func(t *testing.T) { test(t, route) })
	}
}

// Prose returns text of this many tokens that starts like no other name's.
func Prose(tokens int, name ...any) string {
	seed := fnv.New64()
	fmt.Fprintln(seed, name...)
	random := rand.New(rand.NewPCG(seed.Sum64(), 0))
	text := make([]byte, tokens)
	for i := range text {
		text[i] = byte('a' + random.IntN(26))
		if i%8 == 6 && i < tokens-1 {
			text[i] = ' '
		}
	}
	return string(text)
}

// With adds members to a body.
func With(body, members string) string { return strings.TrimSuffix(body, "}") + "," + members + "}" }

// Message is one turn of a Chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A Chat is a conversation that ends with the user's turn.
type Chat []Message

// NewChat starts a conversation.
func NewChat(question string) Chat { return Chat{{"user", question}} }

// Then adds a worker's usual answer and the next question.
func (c Chat) Then(question string) Chat {
	return append(c[:len(c):len(c)], Message{"assistant", workertest.Answer}, Message{"user", question})
}

// Body is the chat as a request that is not streamed.
func (c Chat) Body() string {
	return fmt.Sprintf(`{"model":"m","messages":%s}`, Must(json.Marshal(c)))
}

// Streamed asks for no usage, as most clients do.
func (c Chat) Streamed() string {
	return With(c.Body(), `"stream":true`)
}

// Hello is for tests in which the prompt does not matter.
var Hello = NewChat("Hello?")

// HeldAtFirstToken is a script whose answers wait at a gate, half said.
func HeldAtFirstToken(gate workertest.Gate) func(*workertest.Call) {
	return func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Wait(gate)
		call.Say(workertest.Closing)
		call.End()
	}
}

// HeldInPrefill is a script whose calls send nothing until a gate opens.
func HeldInPrefill(gate workertest.Gate) func(*workertest.Call) {
	return func(call *workertest.Call) {
		call.Wait(gate)
		call.Answer()
	}
}

// PlayInOrder streams the chats, and finishes the oldest whenever inFlight are open.
func (r *Rig) PlayInOrder(chats []Chat, inFlight int) {
	r.T.Helper()
	gates := make(chan workertest.Gate, inFlight)
	r.Script(func(call *workertest.Call) {
		gate := make(workertest.Gate)
		gates <- gate
		HeldAtFirstToken(gate)(call)
	})
	var open []*Stream
	finishOldest := func() {
		Receive(r.T, gates).Open()
		open[0].Finish().Is(r.T, http.StatusOK)
		open[0].Close()
		open = open[1:]
	}
	for _, chat := range chats {
		open = append(open, r.Open(ChatPath, chat.Streamed()).Stream())
		if len(open) == inFlight {
			finishOldest()
		}
	}
	for len(open) > 0 {
		finishOldest()
	}
}

// HitRate is the workers' own account.
func (r *Rig) HitRate() float64 {
	var prompt, cached int
	for _, call := range r.Calls() {
		prompt, cached = prompt+call.Usage().PromptTokens, cached+call.Usage().CachedTokens
	}
	return float64(cached) / float64(prompt)
}

// PolicyFunc makes a policy of a function.
type PolicyFunc func(*policies.Request, []policies.Candidate) policies.Choice

// Pick calls f.
func (f PolicyFunc) Pick(request *policies.Request, candidates []policies.Candidate) policies.Choice {
	return f(request, candidates)
}

// InOrder makes the router take the first worker that it can, so a test knows which is tried first.
func InOrder(options router.Options) router.Options {
	options.DebugHeaders = true
	options.NewPolicy = func() policies.Policy {
		return PolicyFunc(func(*policies.Request, []policies.Candidate) policies.Choice { return policies.Choice{} })
	}
	return options
}

// Options that many tests share.
var (
	// Under Rotating, only a pin brings a request back to its worker.
	Rotating  = router.Options{Policy: "round_robin", DebugHeaders: true, Retry: NoBackoff}
	Debugged  = router.Options{DebugHeaders: true}
	NoRetries = router.RetryOptions{MaxAttempts: 1}
	NoBackoff = router.RetryOptions{InitialBackoff: -1}
)

// LastCandidate is a policy that takes the last worker that it can.
func LastCandidate() policies.Policy {
	return PolicyFunc(func(_ *policies.Request, candidates []policies.Candidate) policies.Choice {
		return policies.Choice{Index: len(candidates) - 1}
	})
}

// Marker finds the text by which a test tells its requests and their replies apart.
var Marker = regexp.MustCompile(`\(mark [^)]*\)`)

// Keys for a router. RedKey and BlueKey are tenants'.
const (
	APIKey   = "api-key"
	AdminKey = "admin-key"
	RedKey   = "red-key"
	BlueKey  = "blue-key"
)

// PairRoutes lists the routes that a prefill/decode pair serves.
var PairRoutes = StreamingRoutes[:3]

// QueueFull is a script that refuses as an overloaded worker does.
func QueueFull(call *workertest.Call) { call.Fail(http.StatusServiceUnavailable, workertest.QueueFull) }
