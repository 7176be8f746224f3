package overhead

import (
	"fmt"
	"strconv"
	"strings"
)

// A conversation is the bodies of successive turns, each of which repeats the one before.
type conversation [][]byte

func chatBody(messages string, stream bool) []byte {
	return fmt.Appendf(nil, `{"model":"m","messages":[%s],"max_tokens":256,"stream":%t}`, messages, stream)
}

func chat(size int) func(writer) conversation {
	return func(w writer) conversation { return conversation{chatBody(w.message("user", size), false)} }
}

func growingChat(tokens, turns int) func(writer) conversation {
	turnBytes := tokens * bytesPerToken / turns
	return func(w writer) (c conversation) {
		history := w.message("system", 1000)
		for range turns {
			history += "," + w.message("user", turnBytes*4/5)
			c = append(c, chatBody(history, false))
			history += "," + w.message("assistant", turnBytes/5)
		}
		return c
	}
}

// rollout is what a trainer sends: token ids, for which it wants log probabilities.
func rollout(ids int) func(writer) conversation {
	return func(w writer) conversation {
		body := []byte(`{"input_ids":[`)
		for range ids {
			body = append(strconv.AppendInt(body, int64(w.tokenID()), 10), ", "...) // as Python's json writes a list
		}
		return conversation{append(body[:len(body)-2], `],"sampling_params":{"temperature":1.0,"max_new_tokens":2000},"return_logprob":true}`...)}
	}
}

// tokenID favours low ids, as text does.
func (w writer) tokenID() int { return w.random.IntN(1 + w.random.IntN(1+w.random.IntN(151_000))) }

// list joins count items with commas.
func list(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}
