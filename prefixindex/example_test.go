package prefixindex_test

import (
	"fmt"

	"github.com/warmpath/warmpath/prefixindex"
)

func Example() {
	index := prefixindex.New()
	warm, cold := index.AddWorker(300_000), index.AddWorker(300_000)

	tokens := make([]uint32, 1500)
	claim := index.Claim(warm, prefixindex.Request{Prompt: prefixindex.FromTokens(nil, tokens[:1000])})
	index.Release(&claim, 200) // the answer had 200 tokens

	matches := index.Match(prefixindex.Request{Prompt: prefixindex.FromTokens(nil, tokens), QuotesAnswer: true})
	fmt.Printf("%+v\n%+v\n", matches.ByWorker[warm], matches.ByWorker[cold])
	// Output:
	// {PromptTokens:1000 AnswerTokens:200}
	// {PromptTokens:0 AnswerTokens:0}
}
