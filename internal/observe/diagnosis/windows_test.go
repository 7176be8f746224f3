package diagnosis

import (
	"fmt"
	"testing"
)

// Text moves up in each window as it does in a transcript that drops its turns, but there is no chat to mend.
func TestWindowsOverADocumentAreNoChat(t *testing.T) {
	var forms []clean
	for _, f := range []struct{ documents, size, step, questions int }{{1, 2000, 200, 1}, {1, 1000, 400, 1}, {3, 1500, 300, 1}, {1, 1200, 300, 2}, {1, 1500, 100, 1}, {1, 1000, 50, 1}, {1, 1000, 30, 1}} {
		forms = append(forms, clean{fmt.Sprintf("%+v", f), func(w *writer) {
			const windows = 16
			system, documents := w.text(200), w.texts(f.documents, 2*(f.size+windows*f.step))
			for i := range windows {
				for _, document := range documents {
					for range 1 + i%f.questions { // only some windows get more than one
						w.ask(system, document[i*f.step*w.tokenBytes:][:f.size*w.tokenBytes]+w.text(20+200*(f.questions-1)))
					}
				}
			}
		}})
	}
	checkClean(t, forms)
}
