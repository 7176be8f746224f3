package diagnosis

import (
	"encoding/json"
	"flag"
	"fmt"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

var seeds = flag.Int("seeds", 1, "seeds for each form of traffic, on each basis")

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// An exchange is a chat, and what the model then generates.
type exchange struct {
	messages []message
	answer   string
}

// A writer makes traffic. Whether fixed is set or not, it draws the same texts.
type writer struct {
	*rand.Rand
	// order has a source of its own, since fixed traffic draws nothing from it.
	order      *rand.Rand
	tokenBytes int
	fixed      bool
	sent       []exchange
}

// text has from three quarters to five quarters of that many tokens.
func (w *writer) text(tokens int) string {
	var text strings.Builder
	for size := (tokens*3/4 + w.IntN(tokens/2+1)) * w.tokenBytes; text.Len() < size; {
		text.WriteString(lexicon.Words[w.IntN(len(lexicon.Words))] + " ")
	}
	return text.String()
}

func (w *writer) texts(count, tokens int) (texts []string) {
	for range count {
		texts = append(texts, w.text(tokens))
	}
	return texts
}

func (w *writer) ask(system, question string) {
	w.sent = append(w.sent, exchange{[]message{{"system", system}, {"user", question}}, w.text(20)})
}

// arrange joins documents: shuffled, unless the traffic is fixed. A label is a format that takes a document's place.
func (w *writer) arrange(documents []string, label string) (text string) {
	if documents = slices.Clone(documents); !w.fixed {
		w.order.Shuffle(len(documents), func(i, j int) { documents[i], documents[j] = documents[j], documents[i] })
	}
	for i, document := range documents {
		text += strings.ReplaceAll(label, "#", fmt.Sprint(i+1)) + document + "\n\n"
	}
	return text
}

// pick keeps the documents' order.
func (w *writer) pick(documents []string, count int) (picked []string) {
	for _, i := range slices.Sorted(slices.Values(w.Perm(len(documents))[:count])) {
		picked = append(picked, documents[i])
	}
	return picked
}

// A talk describes chats that take turns. Unless the traffic is fixed, edit makes each one's request of its history.
type talk struct {
	chats, turns, question, answer int
	// thinking is generated before each answer.
	thinking int
	// role asks after the first turn. Empty means the user.
	role string
	edit func(history []message) []message
	// flat sends the history as one message.
	flat bool
}

func (w *writer) talk(t talk) {
	system, histories := w.text(200), make([][]message, t.chats)
	for turn := range t.turns {
		for i := range histories {
			role := "user"
			if turn > 0 && t.role != "" {
				role = t.role
			}
			history := slices.Concat(histories[i], []message{{role, w.text(t.question)}})
			answer := w.text(t.answer)
			if t.thinking > 0 {
				answer = "<think>" + w.text(t.thinking) + "</think>" + answer
			}
			histories[i] = slices.Concat(history, []message{{"assistant", answer}})
			sent := append([]message{{"system", system}}, history...)
			if t.edit != nil && !w.fixed {
				sent = t.edit(sent)
			}
			if t.flat {
				sent = []message{sent[0], {"user", render(sent[1:])}}
			}
			w.sent = append(w.sent, exchange{sent, answer})
		}
	}
}

// keepLast drops all but the first messages and the last.
func keepLast(first, last int) func([]message) []message {
	return func(all []message) []message {
		return slices.Concat(all[:min(first, len(all))], all[min(len(all), max(first, len(all)-last)):])
	}
}

// rewrite changes the messages of a role, but for those among the last.
func rewrite(role string, spared int, change func(string) string) func([]message) []message {
	return func(all []message) []message {
		for i := range max(0, len(all)-spared) {
			if all[i].Role == role {
				all[i].Content = change(all[i].Content)
			}
		}
		return all
	}
}

func withoutThinking(answer string) string { return answer[strings.Index(answer, "</think>")+8:] }

func render(messages []message) string {
	var text strings.Builder
	for _, m := range messages {
		text.WriteString("[" + m.Role + ":" + m.Content + "]")
	}
	return text.String()
}

// A rehearsal has traffic diagnosed: as a file, or behind one worker with an endless cache.
type rehearsal struct {
	file   bool
	reader *prompt.Reader
	// tokenBytes is 1 for the tests' tokenizer, and 4 for a worker whose tokenizer the router lacks.
	tokenBytes int
}

func (r rehearsal) String() string {
	return fmt.Sprintf("%s, %s", map[bool]string{true: "file", false: "live"}[r.file], map[int]string{1: "tokens", 4: "bytes"}[r.tokenBytes])
}

func rehearsals(t *testing.T) (all []rehearsal) {
	dir := workertest.WriteTokenizer(t)
	path := filepath.Join(dir, "template.jinja")
	if err := os.WriteFile(path, []byte(`{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}[assistant:`), 0o600); err != nil {
		t.Fatal(err)
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		t.Fatal(err)
	}
	encoder, err := prompt.NewEncoder(tok, dir, prompt.Rendering{ChatTemplate: path})
	if err != nil {
		t.Fatal(err)
	}
	for _, tokenBytes := range []int{1, 4} {
		reader := prompt.NewReader()
		reader.MakeSketches()
		if tokenBytes == 1 {
			reader.SetEncoder(encoder)
		}
		all = append(all, rehearsal{false, reader, tokenBytes}, rehearsal{true, reader, tokenBytes})
	}
	return all
}

func (r rehearsal) write(seed uint64, fixed bool, traffic func(*writer)) []exchange {
	w := writer{rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2)), r.tokenBytes, fixed, nil}
	traffic(&w)
	return w.sent
}

// serve returns each prompt's counts from a cache that shares no code with diagnosis. That of a file holds no answers.
func (r rehearsal) serve(sent []exchange) (usages []record.Usage, uncached int) {
	const pageTokens = 16
	held, page, seed := make(map[uint64]bool), pageTokens*r.tokenBytes, maphash.MakeSeed()
	for _, e := range sent {
		text := render(e.messages) + "[assistant:"
		usage := record.Usage{PromptTokens: len(text) / r.tokenBytes, OutputTokens: len(e.answer) / r.tokenBytes, CacheReported: true}
		if !r.file {
			text += e.answer
		}
		for end, key := page, uint64(0); end <= len(text); end += page {
			key = maphash.Comparable(seed, [2]uint64{key, maphash.String(seed, text[end-page:end])})
			if held[key] {
				usage.CachedTokens = min(end/r.tokenBytes, usage.PromptTokens)
			}
			held[key] = true
		}
		usages, uncached = append(usages, usage), uncached+usage.PromptTokens-usage.CachedTokens
	}
	return usages, uncached
}

func (r rehearsal) diagnose(sent []exchange) (d Diagnosis, uncached int) {
	a, now := Analyzer{Offline: r.file}, epoch
	usages, uncached := r.serve(sent)
	for i, e := range sent {
		body, _ := json.Marshal(map[string]any{"messages": e.messages})
		sketch := r.reader.Read(prompt.Chat, body).Sketch
		request := record.Request{Arrived: now, Client: "app", Attempts: []record.Attempt{{}}, PromptTokens: sketch.Tokens, Sketch: sketch}
		if !r.file {
			request.Usage, request.MatchedTokens = usages[i], usages[i].CachedTokens*sketch.Tokens/usages[i].PromptTokens
			request.LongestMatch = request.MatchedTokens
		}
		a.Observe(&request)
		now = now.Add(time.Second / 2)
	}
	return a.Diagnose(now, nil), uncached
}

// A waste is a form of traffic with a cause planted in it.
type waste struct {
	name    string
	want    Cause
	traffic func(*writer)
	// liveOnly says that it takes the answers to see it.
	liveOnly bool
	// rough says that only a range can be right.
	rough bool
}

// check wants the cause named first, with a saving within a fifth of the real one or a range that holds it, and no finding once it is fixed.
func check(t *testing.T, wastes []waste) {
	all := rehearsals(t)
	for number, w := range wastes {
		least, most := math.Inf(1), 0.0
		for i, r := range all {
			for round := range *seeds {
				if seed := uint64(1000*round + 10*number + i); !r.file || !w.liveOnly {
					d, uncached := r.diagnose(r.write(seed, false, w.traffic))
					fixed, stillUncached := r.diagnose(r.write(seed, true, w.traffic))
					if len(d.Findings) == 0 || d.Findings[0].Cause != w.want || len(fixed.Findings) > 0 {
						t.Errorf("%s (%v, seed %d): found %+v in %+v, and once fixed %+v", w.name, r, seed, d.Findings, d.Causes, fixed.Findings)
						continue
					}
					f, saved := &d.Findings[0], int64(uncached-stillUncached)
					promised := ratio(f.Tokens, saved)
					least, most = min(least, promised), max(most, promised)
					if (f.Saving == nil || !w.rough) && math.Abs(promised-1) > 0.2 ||
						f.Saving != nil && (saved < f.Saving.LowTokens || saved > f.Saving.HighTokens || !strings.Contains(f.Summary, "only roughly")) {
						t.Errorf("%s (%v, seed %d): the fix saves %d, but %q, from %+v", w.name, r, seed, saved, f.Summary, d.Causes)
					}
				}
			}
		}
		t.Logf("%s: promised %.2f to %.2f of the real saving", w.name, least, most)
	}
}

func TestEachPlantedOrderIsFound(t *testing.T) {
	same := func(count, tokens, systemTokens int, label string) func(*writer) {
		return func(w *writer) {
			system, documents := w.text(systemTokens), w.texts(count, tokens)
			for range 40 {
				w.ask(system, w.arrange(documents, label)+w.text(20))
			}
		}
	}
	retrieved := func(count, corpus, requests int) func(*writer) {
		return func(w *writer) {
			system, documents := w.text(200), w.texts(corpus, 400)
			for range requests {
				w.ask(system, w.arrange(w.pick(documents, count), "")+w.text(30))
			}
		}
	}
	check(t, []waste{
		{name: "five documents", want: Reordered, traffic: same(5, 700, 10, "")},
		{name: "numbered by their place, after a long system prompt", want: Reordered, traffic: same(6, 400, 2000, "Source #: ")},
		{name: "many short passages", want: Reordered, traffic: same(12, 150, 100, "")},
		{name: "in the system prompt", want: Reordered, traffic: func(w *writer) {
			opening, documents := w.text(100), w.texts(6, 400)
			for range 40 {
				w.ask(opening+w.arrange(documents, ""), w.text(50))
			}
		}},
		{name: "each user's own documents", want: Reordered, traffic: func(w *writer) {
			system, documents := w.text(200), w.texts(10*5, 400)
			for i := range 40 {
				w.ask(system, w.arrange(documents[i%10*5:][:5], "[#] ")+w.text(30))
			}
		}},
		{name: "five of seven, by relevance", want: Reordered, traffic: retrieved(5, 7, 80)},
		{name: "four of twelve", want: Reordered, rough: true, traffic: retrieved(4, 12, 200)},
		{name: "four of thirty", want: Reordered, rough: true, traffic: retrieved(4, 30, 300)},
		{name: "two of twelve", want: Reordered, rough: true, traffic: retrieved(2, 12, 150)},
		{name: "each user's own two", want: Reordered, rough: true, traffic: func(w *writer) {
			system, documents := w.text(200), w.texts(15*2, 600)
			for i := range 60 {
				w.ask(system, w.arrange(documents[i%15*2:][:2], "[#] ")+w.text(30))
			}
		}},
	})
}

func TestEachPlantedEditIsFound(t *testing.T) {
	chats := func(t talk) func(*writer) { return func(w *writer) { w.talk(t) } }
	stamps := 0
	check(t, []waste{
		{name: "a window of 11 messages", want: DroppedTurns, traffic: chats(talk{chats: 1, turns: 20, question: 250, answer: 250, edit: keepLast(1, 11)})},
		{name: "a window of 5, with short questions", want: DroppedTurns, traffic: chats(talk{chats: 4, turns: 8, question: 10, answer: 400, edit: keepLast(1, 5)})},
		{name: "a window of 3, which loses little each time", want: DroppedTurns, rough: true, traffic: chats(talk{chats: 6, turns: 8, question: 150, answer: 300, edit: keepLast(1, 3)})},
		{name: "an agent that keeps its task", want: DroppedTurns, traffic: chats(talk{chats: 3, turns: 12, question: 400, answer: 50, role: "tool", edit: keepLast(2, 8)})},
		{name: "a transcript in one message", want: DroppedTurns, traffic: chats(talk{chats: 1, turns: 36, question: 100, answer: 100, flat: true, edit: keepLast(1, 15)})},
		{name: "reasoning is left out", want: RewrittenHistory, liveOnly: true, traffic: chats(talk{chats: 5, turns: 6, question: 250, answer: 250, thinking: 300, edit: rewrite("assistant", 0, withoutThinking)})},
		{name: "answers are trimmed", want: RewrittenHistory, liveOnly: true, traffic: chats(talk{chats: 8, turns: 3, question: 15, answer: 400, edit: rewrite("assistant", 0, func(a string) string { return a[1:] })})},
		{name: "only the last answer keeps its reasoning", want: RewrittenHistory, traffic: chats(talk{chats: 5, turns: 6, question: 250, answer: 250, thinking: 100, edit: rewrite("assistant", 2, withoutThinking)})},
		{name: "old tool results are cleared", want: RewrittenHistory, traffic: chats(talk{chats: 3, turns: 10, question: 500, answer: 50, role: "tool", edit: rewrite("tool", 5, func(string) string { return "cleared" })})},
		{name: "a clock before a history that outgrows the digest", want: VolatilePrefix, traffic: chats(talk{chats: 1, turns: 12, question: 1200, answer: 200, edit: rewrite("system", 0, func(s string) string {
			stamps++
			return fmt.Sprint("It is ", stamps, s)
		})})},
		{name: "a clock in the system prompt", want: VolatilePrefix, traffic: chats(talk{chats: 4, turns: 7, question: 100, answer: 300, edit: rewrite("system", 0, func(s string) string {
			stamps++
			return fmt.Sprint(s, "It is ", stamps)
		})})},
	})
}

// A clean form of traffic has nothing to fix.
type clean struct {
	name    string
	traffic func(*writer)
}

func checkClean(t *testing.T, forms []clean) {
	all := rehearsals(t)
	for number, form := range forms {
		for i, r := range all {
			for round := range *seeds {
				seed := uint64(1000*round + 10*number + i)
				if d, _ := r.diagnose(r.write(seed, false, form.traffic)); len(d.Findings) > 0 {
					t.Errorf("%s (%v, seed %d): found %+v", form.name, r, seed, d.Findings)
				}
			}
		}
	}
}

func TestALongTranscriptThatSlidesIsFound(t *testing.T) {
	for i, r := range rehearsals(t) {
		for round := range *seeds {
			seed := uint64(1000*round + i)
			// From the ninth turn on, too little is new for the prompt to be read, until it slides.
			d, _ := r.diagnose(r.write(seed, false, func(w *writer) {
				w.talk(talk{chats: 2, turns: 32, question: 50, answer: 80, flat: true, edit: keepLast(1, 41)})
			}))
			if len(d.Findings) == 0 || d.Findings[0].Cause != DroppedTurns {
				t.Errorf("%v, seed %d: found %+v in %+v", r, seed, d.Findings, d.Causes)
			}
		}
	}
}

func TestATurnWithNoChunkDoesNotHideATranscript(t *testing.T) {
	r := rehearsals(t)[2]
	// With this seed, the last turn that is read before the transcript slides has none.
	d, _ := r.diagnose(r.write(7042, false, func(w *writer) {
		w.talk(talk{chats: 1, turns: 36, question: 100, answer: 100, flat: true, edit: keepLast(1, 15)})
	}))
	if len(d.Findings) == 0 || d.Findings[0].Cause != DroppedTurns {
		t.Errorf("found %+v in %+v", d.Findings, d.Causes)
	}
}

func TestCleanTrafficHasNoChange(t *testing.T) {
	retrieval := func(corpus, count, tokens int, inOrder bool) func(*writer) {
		return func(w *writer) {
			system, documents := w.text(200), w.texts(corpus, tokens)
			for w.fixed = inOrder; len(w.sent) < 50; {
				w.ask(system, w.arrange(w.pick(documents, count), "[#] ")+w.text(30))
			}
		}
	}
	checkClean(t, []clean{
		{"chats", func(w *writer) { w.talk(talk{chats: 8, turns: 6, question: 60, answer: 200}) }},
		{"agents", func(w *writer) {
			w.talk(talk{chats: 3, turns: 12, question: 300, answer: 60, thinking: 50, role: "tool"})
		}},
		{"documents in a fixed order", retrieval(12, 4, 400, true)},
		{"a few long ones in a fixed order", retrieval(5, 3, 900, true)},
		{"documents from a large corpus", retrieval(500, 3, 400, false)},
		{"unique prompts", func(w *writer) {
			for range 50 {
				w.ask(w.text(10), w.text(1500))
			}
		}},
		{"chats that drop half at once", func(w *writer) {
			w.talk(talk{chats: 2, turns: 24, question: 100, answer: 100, edit: func(all []message) []message {
				return slices.Delete(all, 1, 1+max(0, len(all)-8)/8*8)
			}})
		}},
		{"chats that end alike, each seen here for the first time", func(w *writer) {
			system, answer, question := w.text(200), w.text(100), w.text(40)
			for range 80 {
				history := []message{{"system", system}, {"user", w.text(600)}, {"assistant", answer}, {"user", question}}
				if w.IntN(2) == 0 {
					history = append(history, message{"assistant", w.text(100)}, message{"user", w.text(40)})
				}
				w.sent = append(w.sent, exchange{history, w.text(20)})
			}
		}},
		{"two documents in a fixed order", retrieval(8, 2, 400, true)},
	})
}

func TestAFixedOrderIsSoonForgiven(t *testing.T) {
	r := rehearsals(t)[3]
	lost := func(seed uint64, afterTheFix int) int64 {
		d, _ := r.diagnose(r.write(seed, false, func(w *writer) {
			system, documents := w.text(200), w.texts(14, 300)
			for i := range 30 + afterTheFix {
				w.fixed = i >= 30
				w.ask(system, w.arrange(w.pick(documents, 5), "")+w.text(30))
			}
		}))
		return d.Causes.Reordered
	}
	// With these seeds, documents that had come in another order come again, late and soon after the fix.
	for _, seed := range []uint64{1, 95} {
		if soon, later := lost(seed, 80), lost(seed, 200); soon == 0 || later != soon {
			t.Errorf("seed %d: %d tokens were blamed soon after the fix, and %d later", seed, soon, later)
		}
	}
}
