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

// A prompt stops matching when its request is refused, and when its worker is flushed or leaves.
func ExampleIndex_Withdraw() {
	index := prefixindex.New()
	request := prefixindex.Request{Prompt: prefixindex.FromBytes(nil, []byte("Once upon a time"), 4)}
	var claims [4]prefixindex.Claim
	for i := range claims {
		claims[i] = index.Claim(index.AddWorker(0), request)
	}
	index.Withdraw(&claims[0])
	index.Clear(1)
	index.RemoveWorker(2)
	fmt.Println(index.Match(request).ByWorker)
	// Output: [{0 0} {0 0} {0 0} {4 0}]
}
