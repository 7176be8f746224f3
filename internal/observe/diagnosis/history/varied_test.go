package history

import (
	"math"
	"strings"
	"testing"
)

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
