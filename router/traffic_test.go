package router_test

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	keepAlive     = "\n\n"
)

// A route knows how to put a prompt in a body.
type route struct {
	path    string
	fields  string
	streams bool
}

var streamingRoutes = []route{
	{"/generate", `"text":%q`, true},
	{chatPath, `"messages":[{"role":"user","content":%q}]`, true},
	{"/v1/completions", `"prompt":%q`, true},
	{"/v1/messages", `"max_tokens":9,"messages":[{"role":"user","content":%q}]`, true},
	{responsesPath, `"input":%q`, true},
}

var allRoutes = append([]route{
	{"/v1/embeddings", `"input":%q`, false},
	{"/v1/rerank", `"query":%q,"documents":["a","b"]`, false},
	{"/v1/classify", `"input":%q`, false},
	{"/v1/score", `"query":%q,"items":["a","b"],"label_token_ids":[1]`, false},
	{"/v1/messages/count_tokens", `"messages":[{"role":"user","content":%q}]`, false},
}, streamingRoutes...)

// body asks for usage on a stream, so the router has nothing to add.
func (r route) body(prompt string, stream bool) string {
	body := `{"model":"m",` + fmt.Sprintf(r.fields, prompt)
	if stream && r.streams {
		body += `,"stream":true,"stream_options":{"include_usage":true}`
	}
	return body + "}"
}

func (r route) name() string { return strings.ReplaceAll(r.path[1:], "/", "_") }

// eachMode runs a subtest for every route, streamed where it can be and not.
func eachMode(t *testing.T, routes []route, test func(t *testing.T, route route, stream bool)) {
	for _, route := range routes {
		t.Run(route.name(), func(t *testing.T) { test(t, route, false) })
		if route.streams {
			t.Run(route.name()+" streamed", func(t *testing.T) { test(t, route, true) })
		}
	}
}

func eachStream(t *testing.T, test func(t *testing.T, route route)) {
	for _, route := range streamingRoutes {
		t.Run(route.name(), func(t *testing.T) { test(t, route) })
	}
}

// prose returns text of this many tokens that starts like no other name's.
func prose(tokens int, name ...any) string {
	seed := fnv.New64()
	fmt.Fprintln(seed, name...)
	random := rand.New(rand.NewPCG(seed.Sum64(), 0))
	text := make([]byte, tokens)
	for i := range text {
		if text[i] = byte('a' + random.IntN(26)); i%8 == 6 && i < tokens-1 {
			text[i] = ' '
		}
	}
	return string(text)
}

// with adds members to a body.
func with(body, members string) string { return strings.TrimSuffix(body, "}") + "," + members + "}" }

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A chat is a conversation that ends with the user's turn.
type chat []message

func newChat(question string) chat { return chat{{"user", question}} }

func (c chat) then(question string) chat {
	return append(c[:len(c):len(c)], message{"assistant", workertest.Answer}, message{"user", question})
}

func (c chat) body() string {
	return fmt.Sprintf(`{"model":"m","messages":%s}`, must(json.Marshal(c)))
}

// streamed asks for no usage, as most clients do.
func (c chat) streamed() string {
	return with(c.body(), `"stream":true`)
}

var hello = newChat("Hello?")

// heldAtFirstToken is a script whose answers wait at a gate, half said.
func heldAtFirstToken(gate workertest.Gate) func(*workertest.Call) {
	return func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Wait(gate)
		call.Say(workertest.Closing)
		call.End()
	}
}

// heldInPrefill is a script whose calls send nothing until a gate opens.
func heldInPrefill(gate workertest.Gate) func(*workertest.Call) {
	return func(call *workertest.Call) {
		call.Wait(gate)
		call.Answer()
	}
}

// playInOrder streams the chats, and finishes the oldest whenever inFlight are open.
func (r *rig) playInOrder(chats []chat, inFlight int) {
	r.t.Helper()
	gates := make(chan workertest.Gate, inFlight)
	r.script(func(call *workertest.Call) {
		gate := make(workertest.Gate)
		gates <- gate
		heldAtFirstToken(gate)(call)
	})
	var open []*stream
	finishOldest := func() {
		receive(r.t, gates).Open()
		open[0].finish().is(r.t, http.StatusOK)
		open[0].Close()
		open = open[1:]
	}
	for _, chat := range chats {
		if open = append(open, r.open(chatPath, chat.streamed()).stream()); len(open) == inFlight {
			finishOldest()
		}
	}
	for len(open) > 0 {
		finishOldest()
	}
}

// hitRate is the workers' own account.
func (r *rig) hitRate() float64 {
	var prompt, cached int
	for _, call := range r.calls() {
		prompt, cached = prompt+call.Usage().PromptTokens, cached+call.Usage().CachedTokens
	}
	return float64(cached) / float64(prompt)
}

type policyFunc func(*policies.Request, []policies.Candidate) policies.Choice

func (f policyFunc) Pick(request *policies.Request, candidates []policies.Candidate) policies.Choice {
	return f(request, candidates)
}

// inOrder makes the router take the first worker that it can, so a test knows which is tried first.
func inOrder(options router.Options) router.Options {
	options.DebugHeaders = true
	options.NewPolicy = func() policies.Policy {
		return policyFunc(func(*policies.Request, []policies.Candidate) policies.Choice { return policies.Choice{} })
	}
	return options
}

var (
	debugged  = router.Options{DebugHeaders: true}
	noRetries = router.RetryOptions{MaxAttempts: 1}
	noBackoff = router.RetryOptions{InitialBackoff: -1}
)

func lastCandidate() policies.Policy {
	return policyFunc(func(_ *policies.Request, candidates []policies.Candidate) policies.Choice {
		return policies.Choice{Index: len(candidates) - 1}
	})
}
