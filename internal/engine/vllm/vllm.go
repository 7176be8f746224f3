// Package vllm holds all that the router knows about vLLM: the routes that it
// is described by, its metrics and cache events, and the wording of its refusals.
package vllm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Name is the engine's in --backend, and the owner of its workers' models.
const Name = "vllm"

// ErrNoPairs is why a vLLM worker cannot be a prefill or a decode worker.
var ErrNoPairs = errors.New("vLLM's prefill/decode protocol is not supported: its two calls run in turn, where SGLang's run together; list the worker in --worker-urls")

const flushInterval = 250 * time.Millisecond

// Engine implements engine.Engine.
type Engine struct{ wire.Standard }

// Names implements engine.Protocol.
func (Engine) Names() engine.Names {
	return engine.Names{
		Engine: "vLLM", RankHeader: "X-Data-Parallel-Rank", RequestIDHeader: "X-Request-Id", CacheReportFlag: "--enable-prompt-tokens-details",
		EventsFlag: `--kv-events-config '{"enable_kv_cache_events":true,"endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5558"}'`,
	}
}

// Advice implements engine.Adviser.
func (Engine) Advice() engine.Advice {
	return engine.Advice{
		CacheOn: "with --enable-prefix-caching", LargerPool: "with a larger --kv-cache-memory-bytes or --gpu-memory-utilization",
		Model: "--model", ServedName: "--served-model-name", Embedding: "--runner pooling", Length: "--max-model-len",
	}
}

var settingPhrases = []wire.Phrase{
	{Text: "maximum context length", Cause: wire.TooLong},
	{Text: "maximum model length", Cause: wire.TooLong},
	{Text: "greater than max_model_len", Cause: wire.TooLong},
	{Text: "is not a multimodal model", Cause: wire.NoMedia},
	{Text: "--enable-", Cause: wire.NoFeature},
	{Text: "--tool-call-parser", Cause: wire.NoFeature},
}

// Refusal implements engine.Protocol.
func (Engine) Refusal(status int, message string) engine.Refusal {
	refusal := wire.RefusalOf(status, message, settingPhrases)
	// Every refusal at the engine's door ends so.
	refusal.Full = refusal.Full || status == http.StatusServiceUnavailable && strings.HasSuffix(message, "or on a different instance.")
	return refusal
}

// Flush implements engine.Control. The worker does not wait to fall idle, so it is asked again.
func (Engine) Flush(ctx context.Context, worker engine.Endpoint, waitSeconds string) error {
	seconds, _ := strconv.ParseFloat(waitSeconds, 64) // the caller has checked it
	for deadline := time.Now().Add(time.Duration(seconds * float64(time.Second))); ; {
		reply, err := callInDevMode(ctx, worker, "/reset_prefix_cache", nil)
		// Older releases answer with no body.
		if err != nil || wire.Of(reply).Get("success") != "false" {
			return err
		}
		if !time.Now().Before(deadline) || wait.Sleep(ctx, flushInterval) != nil {
			return errors.New("POST /reset_prefix_cache: the worker has requests in progress; give it time with ?timeout=SECONDS")
		}
	}
}

// Abort implements engine.Control. The router ends its own requests by closing their connections.
// This reaches those of other clients too, if the worker has the route.
func (Engine) Abort(ctx context.Context, worker engine.Endpoint, body []byte) error {
	asked, ids := wire.Of(body), "" // to the worker, no id means all
	if asked.Get("abort_all") != "true" {
		ids = string(cmp.Or(asked.Get("rid"), `""`))
	}
	_, err := callInDevMode(ctx, worker, "/abort_requests", fmt.Appendf(nil, `{"request_ids":[%s]}`, ids))
	if engine.StatusOf(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// callInDevMode posts to a route that a worker has only in development mode.
func callInDevMode(ctx context.Context, worker engine.Endpoint, path string, body []byte) ([]byte, error) {
	reply, err := worker.Call(ctx, http.MethodPost, path, body)
	return reply, withDevModeAdvice(err)
}

func withDevModeAdvice(err error) error {
	if engine.StatusOf(err) == http.StatusNotFound {
		return fmt.Errorf("%w; vLLM has this route only with VLLM_SERVER_DEV_MODE=1", err)
	}
	return err
}

// TokenIDs implements engine.Control. The worker refuses a name that it does not serve, and takes none for its own.
func (Engine) TokenIDs(ctx context.Context, worker engine.Endpoint, body []byte) ([]uint32, error) {
	asked := wire.Of(body)
	_, model, _ := asked.Locate("model")
	return wire.Tokenize(ctx, worker, slices.Delete([]byte(asked), model.Start, model.End))
}
