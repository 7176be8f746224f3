package router_test

import (
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// These are the names by which options_test.go and reload_test.go use package routertest.

const chatPath, routingKeyHeader, apiKey, redKey = rt.ChatPath, rt.RoutingKeyHeader, rt.APIKey, rt.RedKey

var (
	meanwhile, eventually, contains, lacks, jsonAt = rt.Meanwhile, rt.Eventually, rt.Contains, rt.Lacks, rt.JSONAt
	newWorkers, heldAtFirstToken, queueFull        = rt.NewWorkers, rt.HeldAtFirstToken, rt.QueueFull
	inOrder, rotating, showing, newCertificate     = rt.InOrder, rt.Rotating, rt.Showing, rt.NewCertificate
	bearer, prose, marker, hello                   = rt.Bearer, rt.Prose, rt.Marker, chat{rt.Hello}
	pairRoutes                                     = []route{{rt.PairRoutes[0]}, {rt.PairRoutes[1]}}
)

type (
	policyFunc = rt.PolicyFunc
	chat       struct{ rt.Chat }
	route      struct{ rt.Route }
	wire       struct{ *rt.Wire }
	stream     struct{ *rt.Stream }
	reply      struct {
		rt.Reply
		status int
		body   string
		err    error
	}
	rig struct {
		*rt.Rig
		router  *router.Router
		workers []*workertest.Worker
		log     *rt.LogBuffer
	}
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	rt.Equal(t, what, got, want)
}

func serve(t *testing.T, options router.Options, workers ...*workertest.Worker) rig {
	r := rt.Serve(t, options, workers...)
	return rig{r, r.Router, workers, &r.Log}
}

func newRig(t *testing.T, count int, options router.Options) rig {
	return serve(t, options, newWorkers(t, count, workertest.Options{})...)
}

func short(got rt.Reply) reply                                  { return reply{got, got.Status, got.Body, got.Err} }
func newChat(question string) chat                              { return chat{rt.NewChat(question)} }
func (c chat) body() string                                     { return c.Body() }
func (c chat) streamed() string                                 { return c.Streamed() }
func (r route) body(prompt string, stream bool) string          { return r.Body(prompt, stream) }
func (w wire) stream() stream                                   { return stream{w.Stream()} }
func (s stream) finish() reply                                  { return short(s.Finish()) }
func (got reply) is(t *testing.T, status int) reply             { return short(got.Is(t, status)) }
func (got reply) isError(t *testing.T, status int, code string) { got.IsError(t, status, code) }
func (got reply) matchedTokens() int                            { return got.MatchedTokens() }
func (r rig) addWorker(w *workertest.Worker)                    { r.AddWorker(w) }
func (r rig) removeWorker(w *workertest.Worker)                 { r.RemoveWorker(w) }
func (r rig) view(w *workertest.Worker) rt.WorkerView           { return r.View(w) }
func (r rig) awaitListed(urls ...string)                        { r.AwaitListed(urls...) }
func (r rig) ask(path, body string, h ...string) reply          { return short(r.Ask(path, body, h...)) }
func (r rig) post(path, body string, h ...string) reply         { return short(r.Post(path, body, h...)) }
func (r rig) open(path, body string, h ...string) wire          { return wire{r.Open(path, body, h...)} }
func (r rig) operate(method, path, body string) reply           { return short(r.Operate(method, path, body)) }
func (r rig) reload(change func(*router.Options))               { r.Reload(change) }
func (r rig) reread()                                           { r.Reread() }
func (r rig) script(script func(*workertest.Call))              { r.Script(script) }
func (r rig) forgetCalls()                                      { r.ForgetCalls() }
func (r rig) onlyCall() *workertest.Call                        { return r.OnlyCall() }
func (r rig) servedBy(got reply) *workertest.Worker             { return r.ServedBy(got.Reply) }
func (r rig) load() int                                         { return r.Load() }
func (r rig) metric(name string, labels ...string) float64      { return r.Metric(name, labels...) }
func (r rig) spread(body string, h ...string) string            { return spread(r.Rig, body, h...) }
func (r rig) workersFor(h ...string) []string                   { return workersFor(r.Rig, h...) }
