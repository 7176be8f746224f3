package openaiclient_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestHeldRequestGoesOutBeforeTheOpenAIClientGivesUp(t *testing.T) {
	t.Parallel()
	// The worker has room for one of the two prompts. The timeout is far below the bound on a hold.
	const poolTokens, promptTokens, timeout = 2000, 1500, 8 * time.Second
	r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: poolTokens})...)
	gate := make(workertest.Gate)
	r.Script(rt.HeldInPrefill(gate))
	first := r.Start(rt.ChatPath, rt.NewChat(rt.Prose(promptTokens, "first")).Streamed())
	r.AwaitOpen(1)
	r.Script((*workertest.Call).Answer)

	client, params := openAI(r, r.URL), helloParams
	params.Messages = []openai.ChatCompletionMessageParamUnion{openai.UserMessage(rt.Prose(promptTokens, "second"))}
	var response *http.Response
	completion, err := client.Chat.Completions.New(t.Context(), params, option.WithRequestTimeout(timeout), option.WithResponseInto(&response))
	gate.Open()
	rt.Receive(t, first).Is(t, http.StatusOK)
	if err != nil {
		t.Fatal(err)
	}
	rt.Equal(t, "the answer", completion.Choices[0].Message.Content, workertest.Answer)
	rt.Equal(t, "the reason for its hold", response.Header.Get("X-Warmpath-Hold-Reason"), "memory")
	held := time.Duration(rt.Must(strconv.Atoi(response.Header.Get("X-Warmpath-Hold-Ms")))) * time.Millisecond
	if held < timeout/4 {
		t.Errorf("it was held for only %v, so its timeout was not what let it go", held)
	}
}
