package openaiclient_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var helloParams = openai.ChatCompletionNewParams{
	Model:    workertest.Model,
	Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello?")},
}

func openAI(r *rt.Rig, url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url+"/v1/"), option.WithAPIKey("key"), option.WithHTTPClient(r.Client), option.WithMaxRetries(0))
}

func streamChat(t *testing.T, client openai.Client) (text string, err error) {
	stream := client.Chat.Completions.NewStreaming(t.Context(), helloParams)
	defer stream.Close()
	for stream.Next() {
		// A usage chunk has no choices, and would break a caller as plain as this.
		text += stream.Current().Choices[0].Delta.Content
	}
	return text, stream.Err()
}

func TestOpenAIClientChats(t *testing.T) {
	r := rt.New(t, 2, router.Options{})
	client := openAI(r, r.URL)
	completion := rt.Must(client.Chat.Completions.New(t.Context(), helloParams))
	rt.Equal(t, "the answer", completion.Choices[0].Message.Content, workertest.Answer)
	rt.Equal(t, "prompt tokens", int(completion.Usage.PromptTokens), r.OnlyCall().Usage().PromptTokens)
	rt.Equal(t, "the streamed answer", rt.Must(streamChat(t, client)), workertest.Answer)
	rt.Equal(t, "the key that the worker saw", r.OnlyCall().Request.Header.Get("Authorization"), "Bearer key")
}

func TestOpenAIClientListsModels(t *testing.T) {
	r := rt.New(t, 2, router.Options{})
	client := openAI(r, r.URL)
	// On a stalled machine the adapter comes only with the next reading, 30 s later.
	rt.Within(t, 2*rt.Patience, "the model and its adapter are listed once each", func() bool { return len(rt.Must(client.Models.List(t.Context())).Data) == 2 })
	for _, id := range []string{workertest.Model, workertest.Adapter} {
		rt.Equal(t, "the model's id", rt.Must(client.Models.Get(t.Context(), id)).ID, id)
	}
	_, err := client.Models.Get(t.Context(), "absent")
	requireAPIError(t, err, http.StatusNotFound, "model_not_found")
}

func requireAPIError(t *testing.T, err error, status int, code string) {
	t.Helper()
	if failure, ok := errors.AsType[*openai.Error](err); !ok || failure.StatusCode != status || failure.Code != code {
		t.Errorf("got the error %v, want status %d and code %q", err, status, code)
	}
}

func TestOpenAIClientSeesErrors(t *testing.T) {
	r := rt.New(t, 1, router.Options{Retry: rt.NoRetries})
	client := openAI(r, r.URL)
	r.Script((*workertest.Call).Drop)
	_, err := client.Chat.Completions.New(t.Context(), helloParams)
	requireAPIError(t, err, http.StatusBadGateway, "worker_unreachable")

	r.Script(rt.QueueFull)
	_, err = streamChat(t, client)
	requireAPIError(t, err, http.StatusServiceUnavailable, "worker_error")

	gate := make(workertest.Gate)
	r.Script(func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Wait(gate)
		call.Drop()
	})
	stream := client.Chat.Completions.NewStreaming(t.Context(), helloParams)
	defer stream.Close()
	rt.Equal(t, "the role came", stream.Next(), true)
	rt.Equal(t, "the first text came", stream.Next(), true)
	gate.Open()
	if stream.Next() || stream.Err() == nil {
		t.Fatal("a cut stream gave no error")
	}
	rt.Contains(t, "the error", stream.Err().Error(), "stream_cut")
}

func TestOpenAIClientKeepsAConversationOfResponses(t *testing.T) {
	r := rt.New(t, 3, rt.Rotating)
	client := openAI(r, r.URL)
	params := responses.ResponseNewParams{Model: workertest.Model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Hello?")}}
	first := rt.Must(client.Responses.New(t.Context(), params))
	rt.Equal(t, "the answer", first.OutputText(), workertest.Answer)

	params.PreviousResponseID = openai.String(first.ID)
	stream := client.Responses.NewStreaming(t.Context(), params)
	defer stream.Close()
	var text, id string
	for stream.Next() {
		text, id = text+stream.Current().Delta, stream.Current().Response.ID
	}
	rt.Equal(t, "the stream's error", stream.Err(), nil)
	rt.Equal(t, "the streamed answer", text, workertest.Answer)
	rt.Equal(t, "the stored response", rt.Must(client.Responses.Get(t.Context(), id, responses.ResponseGetParams{})).ID, id)
	rt.Equal(t, "the cancelled response", rt.Must(client.Responses.Cancel(t.Context(), id)).ID, id)
	rt.Equal(t, "calls on the workers", len(r.Calls()), 4)
}

// impatientProxy forwards one connection to the router, and drops it when the router is silent for too long.
func impatientProxy(r *rt.Rig, silence time.Duration) (url string) {
	var running sync.WaitGroup
	r.T.Cleanup(running.Wait)
	listener, upstream := rt.Listen(r.T), r.Dial()
	running.Go(func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		running.Go(func() { _, _ = io.Copy(upstream.TCPConn, client) })
		_, _ = io.Copy(client, impatientReader{upstream, silence})
		upstream.Close()
	})
	return "http://" + listener.Addr().String()
}

type impatientReader struct {
	conn    net.Conn
	silence time.Duration
}

func (r impatientReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(r.silence))
	return r.conn.Read(p)
}

func TestCommentsCarryALongPrefillPastAProxy(t *testing.T) {
	t.Parallel()
	// The default 15 s, a 40 s prefill and a 30 s proxy, all at a third.
	const interval, prefill, silence = 15 * time.Second / 3, 40 * time.Second / 3, 30 * time.Second / 3
	for name, interval := range map[string]time.Duration{"with comments": interval, "without": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rt.New(t, 1, router.Options{SSEKeepAlive: interval})
			r.Script(func(call *workertest.Call) {
				time.Sleep(prefill)
				call.Answer()
			})
			text, err := streamChat(t, openAI(r, impatientProxy(r, silence)))
			if survived := err == nil && text == workertest.Answer; survived != (interval > 0) {
				t.Errorf("the client got %q and the error %v", text, err)
			}
		})
	}
}
