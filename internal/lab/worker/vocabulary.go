package worker

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const tokenizerCacheBytes = 32 << 20

// Vocabulary is the text side of a simulated model: it reads prompts and makes
// up answers. Any number of workers may share one.
type Vocabulary struct {
	dir       string
	temporary bool
	tokenizer *tokenizer.Tokenizer
	encoder   *prompt.Encoder
	// Each of these is one token: words after a space, openers capitalized.
	words, openers []word
	// renderings holds the last few results of render, by the hash of the body.
	renderings *lru.Cache[uint64, rendering]
}

type word struct {
	text  string
	token uint32
}

// BuiltinVocabulary writes a small tokenizer and chat template to a temporary
// folder, where a router on the same machine can load them. Close removes it.
func BuiltinVocabulary() (*Vocabulary, error) {
	dir, err := os.MkdirTemp("", "warmpath-sim-")
	if err != nil {
		return nil, fmt.Errorf("the simulated tokenizer needs a temporary folder: %w; set TMPDIR to a writable one", err)
	}
	if err := writeBuiltinTokenizer(dir); err != nil {
		return nil, errors.Join(fmt.Errorf("writing the simulated tokenizer: %w", err), os.RemoveAll(dir))
	}
	v, err := LoadVocabulary(dir)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	v.temporary = true
	return v, nil
}

// LoadVocabulary uses the tokenizer and chat template in dir.
func LoadVocabulary(dir string) (*Vocabulary, error) {
	// The path is reported to a router, whose working directory is another.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{CacheBytes: tokenizerCacheBytes})
	if err != nil {
		return nil, err
	}
	encoder, err := prompt.NewEncoder(tok, dir, prompt.Rendering{Traits: sglang.TraitsOfVersion(sglangVersion)})
	if err != nil {
		return nil, err
	}

	renderings, _ := lru.New[uint64, rendering](16) // fails only on a size below 1
	v := &Vocabulary{dir: dir, tokenizer: tok, encoder: encoder, renderings: renderings}
	// Encoded after other text, since some tokenizers treat the start specially.
	keepIfOneToken := func(words []word, before, text string) []word {
		tokens := tok.Encode(nil, []byte(before+text), false)
		if len(tokens) != len(tok.Encode(nil, []byte(before), false))+1 {
			return words
		}
		return append(words, word{text, tokens[len(tokens)-1]})
	}
	for _, text := range lexicon.Words {
		v.words = keepIfOneToken(v.words, "a", " "+text)
		v.openers = keepIfOneToken(v.openers, "a\n", capitalized(text))
	}
	if len(v.words) == 0 || len(v.openers) == 0 {
		return nil, fmt.Errorf("the tokenizer in %s has no common English word as one token, so no answer can be made up; use another", dir)
	}
	return v, nil
}

// Dir is the absolute path of the tokenizer's folder.
func (v *Vocabulary) Dir() string { return v.dir }

// Close removes the folder of a built-in vocabulary.
func (v *Vocabulary) Close() error {
	if !v.temporary {
		return nil
	}
	return os.RemoveAll(v.dir)
}

// answer is made-up text, and the tokens that it has when a later prompt quotes it.
type answer struct {
	tokens []uint32
	text   []byte // needs no escaping in JSON
	starts []int  // of each token in text, and then the end
}

// answerTo gives equal prompts equal answers, as greedy sampling does. An
// answer that opens a turn has no leading space for a template to trim.
func (v *Vocabulary) answerTo(promptTokens []uint32, length int, opensTurn bool) answer {
	const fnvPrime = 1099511628211
	var seed uint64
	for _, token := range promptTokens {
		seed = (seed ^ uint64(token)) * fnvPrime
	}
	random := rand.New(rand.NewPCG(seed, uint64(len(promptTokens))))
	a := answer{tokens: make([]uint32, length), starts: make([]int, length+1)}
	for i := range length {
		choices := v.words
		if i == 0 && opensTurn {
			choices = v.openers
		}
		next := choices[random.IntN(len(choices))]
		a.text = append(a.text, next.text...)
		a.tokens[i], a.starts[i+1] = next.token, len(a.text)
	}
	return a
}
