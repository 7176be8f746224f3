package overhead

import (
	"encoding/base64"
	"encoding/binary"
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

func response(size int) func(writer) conversation {
	return func(w writer) conversation {
		return conversation{fmt.Appendf(nil, `{"model":"m","input":%s,"max_output_tokens":256}`, w.text(size))}
	}
}

// imageChat is a question about a JPEG that takes size bytes in the body.
func imageChat(size int) func(writer) conversation {
	return func(w writer) conversation {
		image := []byte("\xff\xd8\xff\xe0\x00\x10JFIF\x00")
		for len(image) < base64.StdEncoding.DecodedLen(size) {
			image = binary.LittleEndian.AppendUint64(image, w.random.Uint64())
		}
		return conversation{chatBody(fmt.Sprintf(`{"role":"user","content":[{"type":"text","text":%s},{"type":"image_url","image_url":{"url":"data:image/jpeg;base64,%s"}}]}`,
			w.text(200), base64.StdEncoding.EncodeToString(image)), false)}
	}
}

func embedding(texts, size int) func(writer) conversation {
	return func(w writer) conversation {
		return conversation{fmt.Appendf(nil, `{"model":"m","input":[%s],"encoding_format":"float"}`, list(texts, func(int) string { return w.text(size) }))}
	}
}
