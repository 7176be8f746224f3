package history

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// examples have text that recurs, as records do, but are the same in each prompt.
func (s *client) examples(tokens int) string {
	var text strings.Builder
	for fields := s.text(50); text.Len() < tokens*s.tokenBytes; {
		text.WriteString(fields + s.text(20))
	}
	return text.String()
}

// changesAroundExamples counts the changes in 30 prompts that have a value on either side of the examples.
func (s *client) changesAroundExamples(rest string) map[Kind]int {
	head, examples, kinds := s.text(70), s.examples(350), map[Kind]int{}
	for range 30 {
		kinds[s.chat(nil, head+s.id()+examples+s.id()+rest, s.text(100)).Change.Kind]++
	}
	return kinds
}

func TestAValueIsFoundBeforeExamplesThatSoonEnd(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for _, rest := range []string{"", s.examples(1000)} {
			if found := s.changesAroundExamples(rest)[Value]; found < 15 {
				t.Errorf("with %d bytes after a second value, the first was found in %d of 30 prompts", len(rest), found)
			}
		}
	})
}

func TestAValueIsFoundBeforeALineThatComesAndGoes(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		head, tail, found := s.text(70), s.text(1000), 0
		for range 20 {
			s.chat(nil, head+s.id()[:12]+s.text(90)+tail, s.text(30))
			if s.chat(nil, head+s.id()[:12]+tail, s.text(30)).Change.Kind == Value {
				found++
			}
		}
		if found < 10 {
			t.Errorf("the value was found in %d of 20 prompts without the line", found)
		}
	})
}

func TestAStrayChunkIsNoSwap(t *testing.T) {
	// With these seeds, a chunk that reaches into a value turns up among other examples than before.
	for _, seed := range []uint64{49, 94} {
		s := newClient()
		s.Rand = rand.New(rand.NewPCG(seed, 2))
		for _, rest := range []string{"", s.examples(1000)} {
			if kinds := s.changesAroundExamples(rest); kinds[Reordered] > 0 {
				t.Errorf("seed %d: %d prompts count as reordered", seed, kinds[Reordered])
			}
		}
	}
}
