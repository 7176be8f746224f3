package router_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

func TestAReloadDrainsOnlyTheWorkersThatItNoLongerLists(t *testing.T) {
	rt.Meanwhile(t)
	workers, gate := rt.NewWorkers(t, 4, workertest.Options{}), make(workertest.Gate)
	dropped, kept, fromAPI, added := workers[0], workers[1], workers[2], workers[3]
	r := rt.Serve(t, rt.InOrder(router.Options{}), dropped, kept)
	r.AddWorker(fromAPI)
	id := r.View(kept).ID
	dropped.Script(rt.HeldAtFirstToken(gate))
	streaming := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()

	r.Reload(func(options *router.Options) { options.WorkerURLs = []string{added.URL, kept.URL + "/"} })
	rt.Equal(t, "the dropped worker", r.View(dropped).Status, "draining")
	rt.Equal(t, "the kept one", r.View(kept).Status+r.View(kept).ID, "healthy"+id)
	gate.Open()
	rt.Contains(t, "the stream", streaming.Finish().Is(t, http.StatusOK).Body, "[DONE]")
	r.AwaitListed(kept.URL, fromAPI.URL, added.URL)
}

func TestANewPolicyInheritsTheIndex(t *testing.T) {
	rt.Meanwhile(t)
	r, body := rt.New(t, 3, rt.Rotating), rt.NewChat(rt.Prose(2000)).Body()
	r.Ask(rt.ChatPath, rt.Hello.Body())
	r.Reread()
	home := r.ServedBy(r.Ask(rt.ChatPath, body))
	rt.Equal(t, "the next in turn after a reload that changed nothing", home, r.Workers[1])

	r.Reload(func(options *router.Options) { options.Policy = "cache_aware" })
	for range 3 {
		got := r.Ask(rt.ChatPath, body)
		rt.Equal(t, "it hits on its worker", r.ServedBy(got) == home && got.MatchedTokens() > 1900, true)
	}
	rt.Equal(t, "decisions under the new name", r.Metric("policy_decisions_total", "cache_aware"), 3)

	r.Reload(func(options *router.Options) { options.Policy, options.StickySessions = "round_robin", true })
	rt.Equal(t, "a key's workers", len(workersFor(r, rt.RoutingKeyHeader, "a")), 1)
}

func TestNewKeysAndAliasesApplyAtOnce(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 1, router.Options{StrictModels: true, Keys: router.Keys{API: "old-key"}}), make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	streaming := r.Open("/generate", `{"text":"a","stream":true}`, "Authorization: Bearer old-key").Stream()
	r.Script(nil)
	r.Post("/v1/completions", forModel("alias"), rt.Bearer("old-key")...).Is(t, http.StatusNotFound)

	r.Reload(func(options *router.Options) {
		options.Keys, options.ModelAliases = router.Keys{API: "new-key"}, map[string]string{"alias": workertest.Model}
	})
	r.ForgetCalls()
	r.Post("/v1/completions", forModel("alias"), rt.Bearer("old-key")...).Is(t, http.StatusUnauthorized)
	r.Ask("/v1/completions", forModel("alias"), rt.Bearer("new-key")...)
	rt.Equal(t, "the worker's key", r.OnlyCall().Request.Header.Get("Authorization"), "Bearer new-key")
	gate.Open()
	rt.Contains(t, "the stream that began with the old key", streaming.Finish().Is(t, http.StatusOK).Body, "[DONE]")
}

func TestABadReloadChangesNothing(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, router.Options{Policy: "round_robin", Keys: router.Keys{API: rt.APIKey}})
	for want, spoil := range map[string]func(*router.Options){
		"http or https": func(options *router.Options) { options.WorkerURLs = append(options.WorkerURLs, "grpc://w1") },
		"one role":      func(options *router.Options) { options.Disaggregation.DecodeURLs = options.WorkerURLs },
		"cache_aware":   func(options *router.Options) { options.Policy = "fastest" },
		"from 0 to 1":   func(options *router.Options) { options.PolicyOptions = policies.Options{CacheThreshold: 2} },
		"line break":    func(options *router.Options) { options.Keys.Admin = []string{"hunter2\n"} },
		"restart":       func(options *router.Options) { options.TLS = rt.Showing(rt.NewCertificate("router")) },
	} {
		next := router.Options{WorkerURLs: []string{r.Workers[0].URL}, Policy: "consistent_hashing", Keys: router.Keys{API: "hunter2"}}
		spoil(&next)
		message := fmt.Sprint(r.Router.Reload(next))
		rt.Contains(t, "the error", message, want)
		rt.Lacks(t, "the error", message, "hunter2")
		rt.Equal(t, "calls on each worker", spread(r, forModel("m"), rt.Bearer(rt.APIKey)...), "[3 3]")
	}
}

func TestReloadsUnderLoadLoseNoRequest(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, router.Options{Keys: router.Keys{API: rt.APIKey, Tenants: tenants}})
	r.Script(echo)
	ctx, stop := context.WithCancel(t.Context())
	var served atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for client := range 8 {
		clients.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				mark := fmt.Sprintf("(mark %d.%d)", client, i)
				got := r.Post(rt.ChatPath, rt.PairRoutes[1].Body(mark, i%2 == 0), append(rt.Bearer(rt.RedKey), rt.RoutingKeyHeader, fmt.Sprint(client))...)
				served.Add(1)
				if got.Status != http.StatusOK || got.Err != nil || rt.Marker.FindString(got.Body) != mark {
					t.Errorf("%s got status %d, error %v and body %q", mark, got.Status, got.Err, got.Body)
					stop()
				}
			}
		})
	}
	names := policies.Names()
	for i := range 30 {
		r.Reload(func(options *router.Options) {
			// Every third reload replaces all the workers.
			options.WorkerURLs = []string{r.Workers[i/3%3].URL, r.Workers[(i/3+i%3%2*2)%3].URL}
			options.Policy, options.StickySessions, options.Keys.API = names[i%len(names)], i%2 == 0, fmt.Sprint("key-", i)
		})
		before := served.Load()
		rt.Eventually(t, "more requests are served", func() bool { return served.Load() > before+10 || ctx.Err() != nil })
	}
	rt.Equal(t, "retries", r.Metric("retries_total"), 0)
}

func TestAReloadKeepsWhatWasChangedThroughTheAPI(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, router.Options{})
	r.RemoveWorker(r.Workers[0])
	path := "/workers/" + r.View(r.Workers[1]).ID
	r.Operate(http.MethodPut, path, `{"priority":7}`).Is(t, http.StatusAccepted)
	r.RemoveWorker(r.Workers[2])
	r.AddWorker(r.Workers[2])
	r.Reread()
	r.AwaitListed(r.Workers[1].URL, r.Workers[2].URL)

	r.Reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[1:2] })
	r.AwaitListed(r.Workers[1].URL, r.Workers[2].URL)
	rt.Equal(t, "the priority", rt.JSONAt(r.Operate(http.MethodGet, path, "").Body, "priority"), "7")
}

// Whoever adds a field to Options must put it in one of these lists.
var (
	optionsThatReload = strings.Fields(`WorkerURLs WorkerTLS Disaggregation ModelAliases Split Policy PolicyOptions NewPolicy Hold
		StickySessions TLS Keys Tenants AllowOpenAdmin ShareCacheBetweenTenants`)
	optionsThatNeedARestart = strings.Fields(`Discovery RouteToRanks IgnoreCacheEvents Replicas StrictModels RoutingKeyHeaders
		Backend WorkerCacheTokens RelayRoutes TrainingTimeout DropBillingLine
		CORSOrigins Admission TokenizerPath ChatTemplate TokenizerCacheBytes MaxBodyBytes MaxBytesInFlight RequestTimeout
		SSEKeepAlive ShutdownDelay RequestIDHeaders DebugHeaders Retry Probe Breaker DurationBuckets RecordTrace TraceEndpoint
		DisableDiagnosis StateDir AccessLog Logger`)
)

// change makes each exported field within value differ in turn, and visits its name.
func change(name string, value reflect.Value, visit func(name string)) {
	earlier := reflect.New(value.Type()).Elem()
	earlier.Set(value)
	defer value.Set(earlier)
	switch kind := value.Kind(); {
	case kind == reflect.Struct:
		for field, inner := range value.Fields() {
			change(name+"."+field.Name, inner, visit)
		}
		return
	case !value.IsZero():
		value.SetZero()
	case kind == reflect.Bool:
		value.SetBool(true)
	case kind == reflect.String:
		value.SetString("hunter2")
	case kind == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
	case kind == reflect.Func:
		value.Set(reflect.MakeFunc(value.Type(), nil))
	case kind == reflect.Interface:
		value.Set(reflect.ValueOf(io.Discard))
	default:
		value.Set(reflect.ValueOf(1).Convert(value.Type()))
	}
	visit(name)
}

// serveWithLog keeps the logger in the rig's options. Each call of logged returns the lines since the last.
func serveWithLog(t *testing.T, options router.Options) (r *rt.Rig, logged func() string) {
	var log rt.LogBuffer
	options.Logger = rt.DebugLogger(&log)
	r = rt.New(t, 1, options)
	return r, func() string {
		rt.Eventually(t, "the log is written", func() bool { return !rt.LogIsBusy(r.Router) })
		defer log.Reset()
		return log.String()
	}
}

func TestEveryOptionReloadsOrIsNamedInAWarning(t *testing.T) {
	rt.Meanwhile(t)
	r, logged := serveWithLog(t, router.Options{})
	next := r.Options
	for field, value := range reflect.ValueOf(&next).Elem().Fields() {
		switch {
		case slices.Contains(optionsThatReload, field.Name):
			change(field.Name, value, func(name string) {
				taken := reflect.ValueOf(r.Options.Reloaded(next)).FieldByName(field.Name)
				rt.Equal(t, "after "+name+" changed, Reloaded's "+field.Name, fmt.Sprintf("%#v", taken), fmt.Sprintf("%#v", value))
			})
		case slices.Contains(optionsThatNeedARestart, field.Name):
			change(field.Name, value, func(name string) {
				rt.Equal(t, "the error", r.Router.Reload(next), nil)
				log := logged()
				rt.Contains(t, "the log", log, `until a restart" options=`+name+"\n")
				rt.Lacks(t, "the log", log, "hunter2")
			})
		default:
			t.Errorf("decide whether Options.%s reloads: list it in this file and, if it does, in Options.Reloaded", field.Name)
		}
	}
}

func TestReloadWarnsOfWhatItLeavesOutAndAppliesTheRest(t *testing.T) {
	rt.Meanwhile(t)
	r, logged := serveWithLog(t, router.Options{CORSOrigins: []string{"http://a"}, NewPolicy: rt.LastCandidate})
	r.Reload(func(options *router.Options) { options.CORSOrigins = []string{"http://a"} })
	rt.Lacks(t, "the log after a reload of equal values", logged(), "no effect")

	r.Options.CORSOrigins[0] = "http://b"
	r.Reload(func(options *router.Options) { options.Retry.MaxAttempts, options.Keys.API = 2, rt.APIKey })
	rt.Contains(t, "the log", logged(), `options="CORSOrigins Retry.MaxAttempts"`)
	r.Post(rt.ChatPath, rt.Hello.Body()).Is(t, http.StatusUnauthorized)

	other := func() policies.Policy { return rt.Must(policies.New("random", policies.Options{})) }
	r.Reload(func(options *router.Options) { options.NewPolicy = other })
	rt.Contains(t, "the log", logged(), "give Policy a new name")
	r.Reload(func(options *router.Options) { options.Policy = "other" })
	rt.Lacks(t, "the log once it has a new name", logged(), "NewPolicy")
}
