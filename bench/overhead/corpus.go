package overhead

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

// corpus is a fixed sample of 8,000 words of technical English, with their
// punctuation. Figures are comparable only while it stays as it is.
//
//go:embed words.txt
var corpus string

var words = strings.Fields(corpus)

// The corpus comes to about this many bytes a token.
const bytesPerToken = 4

// A writer makes messages that no router has seen. Two with one seed make the same ones.
type writer struct{ random *rand.Rand }

func newWriter(seed int) writer { return writer{rand.New(rand.NewPCG(uint64(seed), 0))} }

func (w writer) message(role string, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[w.random.IntN(len(words))] + " ")
	}
	content, _ := json.Marshal(text.String()) // every string can be encoded
	return fmt.Sprintf(`{"role":%q,"content":%s}`, role, content)
}

func chatBody(messages string, stream bool) []byte {
	return fmt.Appendf(nil, `{"model":"m","messages":[%s],"max_tokens":256,"stream":%t}`, messages, stream)
}
