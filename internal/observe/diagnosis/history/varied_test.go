package history

import (
	"math"
	"slices"
	"strings"
	"testing"
)

// Each prompt is an edit of an earlier one, so that the searches get far, and end anywhere in the digest.
func TestAnyPromptsGiveChangesWithinThem(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		piece := func() string {
			tokens := s.IntN(1 << s.IntN(12))
			switch s.IntN(4) {
			case 0:
				return s.id()[:s.IntN(32)]
			case 1:
				return strings.Repeat(s.text(1+tokens%70), 1+tokens/70*s.IntN(4))
			}
			return s.text(tokens)
		}
		kinds := map[Kind]int{}
		for round := range 40 {
			s.Thorough = round%2 == 0
			pieces := []string{piece(), piece(), piece(), piece(), piece()}
			for range 25 {
				switch i, j := s.IntN(len(pieces)), s.IntN(len(pieces)); s.IntN(5) {
				case 0:
					pieces[i] = piece()
				case 1:
					pieces[i], pieces[j] = pieces[j], pieces[i]
				case 2:
					pieces = append(slices.Delete(pieces, i, i+1), piece())
				case 3:
					pieces[i] = pieces[i][s.IntN(1+len(pieces[i])):]
				default:
					pieces = append(pieces, piece(), pieces[i])
				}
				contents := pieces
				if round%4 < 2 {
					contents = []string{pieces[0], strings.Join(pieces[1:], "")}
				}
				sketch := s.sketch(nil, contents...)
				got := s.Compare(sketch, s.now, s.now, 0)
				if c := got.Change; got.SeenTokens > sketch.Tokens || c.PositionTokens < 0 || c.PositionTokens > c.EndTokens || c.EndTokens > sketch.Tokens {
					t.Fatalf("round %d: got %+v for %d tokens", round, got, sketch.Tokens)
				}
				kinds[got.Change.Kind]++
			}
		}
		if kinds[Value] == 0 || kinds[Reordered] == 0 {
			t.Errorf("the searches found only %v", kinds)
		}
	})
}

func TestDocumentsAreFollowedWhenTheirNumbersWrapAround(t *testing.T) {
	s := newClient()
	s.order.numbers = math.MaxUint32 - 20
	system, documents := s.text(200), s.texts(4, 400)
	var change Change
	for range 4 {
		documents = append(documents[1:], documents[0])
		change = s.chat(nil, system, strings.Join(documents, "")+s.text(30)).Change
	}
	if change.Kind != Reordered {
		t.Errorf("got %+v", change)
	}
}
