package openaiclient_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/simworker"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func TestSimWorkerServesTheOpenAIClient(t *testing.T) {
	clitest.ExpectNoTraces(t)
	output := clitest.RunUntilPrinted(t, "listening", func(ctx context.Context, stdout io.Writer) error {
		return simworker.Run(ctx, []string{"--port", "0", "--speed", "50"}, nil, stdout, io.Discard)
	})
	url, oneShot := clitest.FindInOutput(t, `(http://127\.0\.0\.1:\d+)`, output), &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithHTTPClient(oneShot), option.WithAPIKey("none"))
	params := openai.ChatCompletionNewParams{
		Model:               worker.DefaultModelName,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("¿Qué hora es? 今何時")},
		MaxCompletionTokens: openai.Int(300),
	}
	first, err := client.Chat.Completions.New(t.Context(), params)
	if err != nil {
		t.Fatal(err)
	}
	answer := first.Choices[0].Message.Content
	if len(strings.Fields(answer)) != 300 || first.Usage.CompletionTokens != 300 || first.Usage.PromptTokensDetails.CachedTokens != 0 {
		t.Errorf("first reply = %s", first.RawJSON())
	}

	streamed := func() openai.ChatCompletionAccumulator {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
		stream := client.Chat.Completions.NewStreaming(t.Context(), params)
		defer stream.Close()
		var whole openai.ChatCompletionAccumulator
		for stream.Next() {
			whole.AddChunk(stream.Current())
		}
		if err := stream.Err(); err != nil {
			t.Fatal(err)
		}
		return whole
	}
	if again := streamed(); again.Choices[0].Message.Content != answer || again.Usage.PromptTokensDetails.CachedTokens != first.Usage.PromptTokens-1 {
		t.Errorf("the same prompt, streamed, gave %q with %+v", again.Choices[0].Message.Content, again.Usage)
	}

	params.Messages = append(params.Messages, openai.AssistantMessage(answer), openai.UserMessage("Go on."))
	if got, want := streamed().Usage.PromptTokensDetails.CachedTokens, first.Usage.TotalTokens-1; got != want {
		t.Errorf("the next turn found %d tokens cached, want the prompt and the answer less its last: %d", got, want)
	}
}
