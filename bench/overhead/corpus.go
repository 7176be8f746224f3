package overhead

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

// sample is 8,000 words of technical English, with their punctuation.
// Figures are comparable only while it stays as it is.
//
//go:embed words.txt
var sample string

var words = strings.Fields(sample)

// The sample comes to about this many bytes a token.
const bytesPerToken = 4

// A textSource gives about size bytes that no router has seen.
type textSource func(random *rand.Rand, size int) string

type corpus struct{ prose, code textSource }

func shuffledProse(random *rand.Rand, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[random.IntN(len(words))])
		text.WriteByte(' ')
	}
	return text.String()
}

var codeLines = []string{
	"func %s(%s string) (%s, error) {", "if err := %s.%s(%s); err != nil {", `return fmt.Errorf("%s %%q: %s\n", %s)`,
	`%s := map[string]int{"%s": len(%s)}`, "// %s %s %s", "for _, %s := range %s.%s {", "%s.%s = &%s{}\n}\n",
}

func shuffledCode(random *rand.Rand, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString("\t\t\t"[random.IntN(4):])
		fmt.Fprintf(&text, codeLines[random.IntN(len(codeLines))]+"\n", name(random), name(random), name(random))
	}
	return text.String()
}

// name is a word of the sample that has only small letters.
func name(random *rand.Rand) string {
	for {
		if word := words[random.IntN(len(words))]; !strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
			return word
		}
	}
}

// A writer makes the parts of requests. Two with one seed and corpus make the same ones.
type writer struct {
	random *rand.Rand
	corpus corpus
}

func newWriter(seed int) writer {
	return writer{rand.New(rand.NewPCG(uint64(seed), 0)), corpus{shuffledProse, shuffledCode}}
}

// from leaves the corpus as it is, if given none.
func (w writer) from(c corpus) writer {
	if c.prose != nil {
		w.corpus = c
	}
	return w
}

// text returns prose as a JSON string.
func (w writer) text(size int) string { return quote(w.corpus.prose(w.random, size)) }

func (w writer) message(role string, size int) string {
	return fmt.Sprintf(`{"role":%q,"content":%s}`, role, w.text(size))
}

// quote escapes no more than JSON requires, as OpenAI's and Anthropic's clients do.
func quote(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // every string can be encoded
	return strings.TrimSuffix(out.String(), "\n")
}
