package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	reading "github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// A client writes chats, and has them read and compared. The tokenizer has a
// token for each byte, and without it a token is taken for four.
type client struct {
	*reading.Reader
	*History
	*rand.Rand
	tokenBytes int
	now        time.Time
}

func newClient() *client {
	s := &client{reading.NewReader(), new(History), rand.New(rand.NewPCG(seed, 2)), 4, time.Unix(1_800_000_000, 0)}
	s.MakeSketches()
	return s
}

func (s *client) tokenize(t *testing.T) {
	const template = `{% for m in messages %}[{{ m.role }}:{{ m.content }}]{{ tools|tojson if tools and loop.first }}{% endfor %}`
	dir := workertest.WriteTokenizer(t)
	path := filepath.Join(dir, "template.jinja")
	if err := os.WriteFile(path, []byte(template), 0o600); err != nil {
		t.Fatal(err)
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		t.Fatal(err)
	}
	encoder, err := reading.NewEncoder(tok, dir, reading.Rendering{ChatTemplate: path})
	if err != nil || encoder.ChatError() != nil {
		t.Fatal("no encoder for chats: ", err)
	}
	s.SetEncoder(encoder)
	s.tokenBytes = 1
}

func onBothBases(t *testing.T, test func(*testing.T, *client)) {
	t.Run("bytes", func(t *testing.T) { test(t, newClient()) })
	t.Run("tokens", func(t *testing.T) {
		s := newClient()
		s.tokenize(t)
		test(t, s)
	})
}

func (s *client) text(tokens int) string {
	var text strings.Builder
	for text.Len() < tokens*s.tokenBytes {
		text.WriteString(lexicon.Words[s.IntN(len(lexicon.Words))] + " ")
	}
	return text.String()[:tokens*s.tokenBytes]
}

func (s *client) id() string { return fmt.Sprintf("%016x%016x", s.Uint64(), s.Uint64()) }

func (s *client) texts(count, tokens int) (texts []string) {
	for range count {
		texts = append(texts, s.text(tokens))
	}
	return texts
}

// chat takes a system prompt and then turns. The request takes no time.
func (s *client) chat(tools []any, contents ...string) Comparison {
	return s.Compare(s.sketch(tools, contents...), s.now, s.now, 0)
}

func (s *client) sketch(tools []any, contents ...string) *record.Sketch {
	var messages []any
	for i, content := range contents {
		role := []string{"assistant", "user"}[i%2]
		if i == 0 {
			role = "system"
		}
		messages = append(messages, map[string]string{"role": role, "content": content})
	}
	body, _ := json.Marshal(map[string]any{"messages": messages, "tools": tools})
	defer clear(body) // nothing in the sketch may point into it
	return s.Read(reading.Chat, body).Sketch
}

func TestAChangingValueIsPlaced(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		values := map[string]func(int) string{
			"a timestamp":             func(i int) string { return fmt.Sprintf("2026-03-01 10:%02d:%02d", i/4, i*15%60) },
			"an id of varying length": func(int) string { return fmt.Sprintf("%x", s.Uint64()) + s.text(s.IntN(20)) },
			"a header of two ids":     func(int) string { return fmt.Sprintf("%s\ntrace: %s", s.id(), s.id()) },
		}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			for _, before := range []int{0, 40, 250, 3000} {
				const after, requests = 1200, 12
				head, tail, found, repeated := s.text(before), s.text(after), 0, 0
				for i := range requests {
					value := values[name](i)
					change := s.chat(nil, head+value+tail, s.text(200)).Change
					if change == (Change{}) {
						continue
					}
					found++
					const framing = 8
					repeated += change.EndTokens - before - len(value)/s.tokenBytes
					if abs(change.PositionTokens-before-framing/s.tokenBytes) > 64 || change.Part != (Part{Role: "system"}) {
						t.Errorf("%s after %d tokens: got %+v", name, before, change)
					}
				}
				// The end is found by probes that lie an eighth of the prompt apart.
				if found < requests-4 || abs(repeated/found-after) > 150+(before+after)/12 {
					t.Errorf("%s after %d tokens: found in %d of %d prompts, with %d tokens repeated", name, before, found, requests, repeated)
				}
			}
		}
	})
}

func TestValuesThatKeepChangingAreStillToldApart(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		// Both prompts leave the known ones in their first block.
		early, late, lead := s.text(800), s.text(1500), s.text(36)
		for i := range 200 {
			a, b := s.chat(nil, s.id()[:16]+early, s.text(30)).Change, s.chat(nil, lead+s.id()[:8]+late, s.text(30)).Change
			if i < 3 {
				continue
			}
			if a.PositionTokens >= b.PositionTokens || abs(a.EndTokens-820) > 128 || abs(b.EndTokens-1550) > 128 || a.Part.Role != "system" {
				t.Fatalf("prompt %d: the changes are %+v and %+v", i, a, b)
			}
		}
		if change := s.chat(nil, s.id()+s.text(800), s.text(30)).Change; change.EndTokens > 0 {
			t.Errorf("new text has the change %+v", change)
		}
	})
}

func TestTheEndOfARepeatIsLearned(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for tokens := 700; tokens < 6000; tokens += tokens / 5 {
			system := s.text(tokens)
			var ends []int
			for range 9 {
				ends = append(ends, s.chat(nil, s.id()[:8]+system, s.text(400)).Change.EndTokens)
			}
			if slices.Sort(ends); abs(ends[len(ends)/2]-tokens) > 40+tokens/25 {
				t.Errorf("a repeat of %d tokens ends at %v", tokens, ends)
			}
		}
	})
}

func TestAValueIsPlacedWithinItsBlock(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for before := 100; before < 164; before += 7 {
			head, tail := s.text(before), s.text(600)
			var change Change
			for range 5 {
				change = s.chat(nil, head+s.id()+tail, s.text(20)).Change
			}
			if want := before + 8/s.tokenBytes; abs(change.PositionTokens-want) > 8 {
				t.Errorf("got %+v, want token %d", change, want)
			}
		}
	})
}

// Templates put the system prompt first, so a change in it loses the tools too.
func TestWithoutATokenizerTheToolsFollowTheSystemPrompt(t *testing.T) {
	s := newClient()
	tools := s.tools(8, 200)
	s.chat(tools, "It is 10:00.", "Why?")
	if got := s.chat(tools, "It is 10:01.", "Why?"); got.SeenTokens > 0 || got.Change.PositionTokens > 64 || got.Change.EndTokens < 1500 || got.Change.Part.Role != "system" {
		t.Errorf("got %+v", got)
	}
}

func (s *client) tools(count, tokens int) (tools []any) {
	for i, description := range s.texts(count, tokens) {
		tools = append(tools, map[string]any{"type": "function", "function": map[string]string{"name": fmt.Sprint("f", i), "description": description}})
	}
	return tools
}

func abs(n int) int { return max(n, -n) }

func TestTheChangedPartIsNamed(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for _, systemTokens := range []int{5, 2000} {
			system, question, answer, document := s.text(systemTokens), s.text(10), s.text(10), s.text(800)
			var change Change
			for i := range 4 {
				change = s.chat(nil, system, question, answer, fmt.Sprint(i)+document, s.text(10), s.text(10)).Change
			}
			if change.Part != (Part{Role: "user", Message: 3}) {
				t.Errorf("after a system prompt of %d tokens: got %+v", systemTokens, change)
			}
		}
	})
}

func TestAChatWhoseSystemPromptChangesIsFollowed(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		system, turns := s.text(1500), []string{s.text(400)}
		for turn := range 8 {
			change := s.chat(nil, append([]string{fmt.Sprint(system, " It is ", 1000+turn*37)}, turns...)...).Change
			if repeated := 1500 + 500*turn - 100; turn >= 2 &&
				(abs(change.PositionTokens-1510) > 64 || abs(change.EndTokens-repeated) > 150+repeated/10 || change.Part.Role != "system") {
				t.Errorf("turn %d: got %+v, want an end near %d", turn, change, repeated)
			}
			turns = append(turns, s.text(100), s.text(400))
		}
	})
}

func TestAValueIsFoundBeforeOneRepeatedPhrase(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for _, phrase := range []string{"x", "word ", "You are a helpful assistant. ", s.text(25)} {
			text := strings.Repeat(phrase, 1000*s.tokenBytes/len(phrase))
			s.chat(nil, "id 9"+text, s.text(50))
			if change := s.chat(nil, "id 1234"+text, s.text(50)).Change; change.PositionTokens > 64 || abs(change.EndTokens-1000) > 200 {
				t.Errorf("%q: got %+v", phrase, change)
			}
		}
	})
}

func TestReorderedToolsAreFound(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		tools, system := s.tools(8, 200), s.text(300)
		// After a few requests each tool has come first, and the prompts break off later.
		found := 0
		for i := range 40 {
			s.Shuffle(len(tools), func(i, j int) { tools[i], tools[j] = tools[j], tools[i] })
			if change := s.chat(tools, system, s.text(300)).Change; change.Part.Role == ToolsRole && change.EndTokens >= 1900 && (i <= 2 || abs(change.PositionTokens-300) <= 64) {
				found++
			}
		}
		// The first is new, and an order may come up again.
		if found < 36 {
			t.Errorf("found and placed in %d of 40 prompts", found)
		}
	})
}

func TestReorderedToolsArePlacedInTheMiddleOfALongPrompt(t *testing.T) {
	s := newClient()
	// Only every eighth block of the first prompt is kept there.
	tools, system := s.tools(8, 200), s.text(1300)
	for i := range 30 {
		s.Shuffle(len(tools), func(i, j int) { tools[i], tools[j] = tools[j], tools[i] })
		if change := s.chat(tools, system, s.text(300)).Change; i > 3 && abs(change.PositionTokens-1300) > 64 {
			t.Errorf("request %d: got %+v", i, change)
		}
	}
}

func TestAValueIsFoundAfterMuchCleanTraffic(t *testing.T) {
	s := newClient()
	for range 1000 {
		s.chat(nil, s.text(200))
	}
	if s.budget.spent < searchBurst-1 {
		t.Errorf("after 1,000 clean prompts, the budget is at %v and would allow more searches", s.budget.spent)
	}
	system := s.text(500)
	for i := range 40 {
		// Two of the prompts must be in the sample of one in eight. From then on each is searched.
		if change := s.chat(nil, s.id()+system, s.text(20)).Change; i >= 20 && change.EndTokens < 400 {
			t.Errorf("request %d: got %+v", i, change)
		}
	}
}

func TestABranchInALongPromptIsLearned(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		shared := s.text(3000)
		s.chat(nil, shared, s.text(3000))
		for _, slack := range []int{8 * 64, 64} {
			if seen := s.chat(nil, shared, s.text(3000)).SeenTokens; abs(seen-3000) > slack {
				t.Errorf("%d tokens were seen, want 3000 within %d", seen, slack)
			}
		}
	})
}

func TestABurstOfPromptsIsComparedWhole(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		var burst sync.WaitGroup
		for _, system := range s.texts(32, 2000) {
			burst.Go(func() {
				if first, second := s.chat(nil, system, "Why?"), s.chat(nil, system, "Why?"); first.SeenTokens > 0 || second.SeenTokens < 1900 {
					t.Errorf("got %+v and then %+v", first, second)
				}
			})
		}
		burst.Wait()
	})
}

func TestTextThatMerelyRecursIsNoValue(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		var system, examples, closing string
		var documents, tenants []string
		traffic := map[string]func() []string{
			"popular documents in any order": func() []string {
				s.Shuffle(len(documents), func(i, j int) { documents[i], documents[j] = documents[j], documents[i] })
				return []string{system, strings.Join(documents[:4], "") + s.text(30)}
			},
			"boilerplate at the end":    func() []string { return []string{system, s.text(200+s.IntN(2)*40) + closing} },
			"a short closing line":      func() []string { return []string{system, s.text(20) + closing[:80*s.tokenBytes]} },
			"tenants with one few-shot": func() []string { return []string{tenants[s.IntN(len(tenants))] + examples, s.text(50)} },
			"a form that is filled in": func() []string {
				var form string
				for field := range slices.Chunk([]byte(examples), 40*s.tokenBytes) {
					form += string(field) + s.text(10)
				}
				return []string{system, form}
			},
		}
		for _, name := range slices.Sorted(maps.Keys(traffic)) {
			found := 0
			for i := range 100 {
				if i%10 == 0 {
					system, examples, closing, documents, tenants = s.text(300), s.text(800), s.text(300), s.texts(6, 256), s.texts(10, 200)
				}
				if s.chat(nil, traffic[name]()...).Change.Kind == Value {
					found++
				}
			}
			// Where chunks fall is chance, so a few slip through.
			if found > 6 {
				t.Errorf("%s: %d of 100 prompts were blamed", name, found)
			}
		}
	})
}

func TestOnlyPromptsThatWereComparedAreRemembered(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		system, question := s.text(1000), s.text(1000)
		s.chat(nil, system, s.text(10))
		read := s.sketch(nil, system, question)
		if again := s.chat(nil, system, question); abs(again.SeenTokens-1000) > 64 || again.Change != (Change{}) {
			t.Errorf("sent again: %+v", again)
		}
		if third := s.chat(nil, system, question); abs(third.SeenTokens-2000) > 64 || third.SeenBlocks != len(read.Keys) {
			t.Errorf("sent a third time: %+v", third)
		}
	})
}

func TestARequestThatWasOvertakenCameFirst(t *testing.T) {
	s := newClient()
	system, document := s.text(500), s.text(1000)
	s.chat(nil, system, s.text(10))
	for _, tt := range []struct {
		name          string
		placed, ended time.Duration
		seen          int
	}{
		{"the first to end", 2 * time.Second, 3 * time.Second, 500},
		{"one placed in the same instant", 2 * time.Second, 4 * time.Second, 500},
		{"one placed before it", time.Second, 5 * time.Second, 500},
		{"one placed while it ran", 2500 * time.Millisecond, 6 * time.Second, 1500},
		{"one placed when the milliseconds have wrapped halfway", 1 << 31 * time.Millisecond, 1<<31*time.Millisecond + time.Minute, 1500},
	} {
		got := s.Compare(s.sketch(nil, system, document+s.text(10)), s.now.Add(tt.placed), s.now.Add(tt.ended), 0)
		if abs(got.SeenTokens-tt.seen) > 64 || got.Change != (Change{}) {
			t.Errorf("%s: got %+v, want %d tokens seen", tt.name, got, tt.seen)
		}
	}
}

func TestAChangeIsFoundInARequestThatWasOvertaken(t *testing.T) {
	s := newClient()
	system, stamp := s.text(1500), s.id()
	s.chat(nil, s.id()+system, s.text(10))
	s.Compare(s.sketch(nil, stamp+system, s.text(10)), s.now.Add(2*time.Second), s.now.Add(3*time.Second), 0)
	got := s.Compare(s.sketch(nil, stamp+system, s.text(10)), s.now.Add(time.Second), s.now.Add(time.Minute), 0)
	if got.SeenTokens > 0 || got.Change.PositionTokens > 64 || abs(got.Change.EndTokens-1500) > 150 {
		t.Errorf("got %+v", got)
	}
}

func TestAChatIsBlamedForAValueThatAnotherBrought(t *testing.T) {
	for age, blamed := range map[time.Duration]bool{time.Second: true, time.Hour: false} {
		s := newClient()
		system, question, before, after := s.text(600), s.text(1000), s.id(), s.id()
		s.chat(nil, before+system, question)
		s.chat(nil, after+system, s.text(1000))
		if change := s.chat(nil, after+system, s.text(1000)).Change; change != (Change{}) {
			t.Errorf("a new chat has the change %+v", change)
		}
		s.now = s.now.Add(age)
		if change := s.chat(nil, after+system, question, s.text(50), s.text(50)).Change; (change.EndTokens > 1400) != blamed || change.PositionTokens > 64 {
			t.Errorf("%v after the value changed: got %+v", age, change)
		}
	}
}

// The digits 0, 2, 4, 6 and 8 have the same digest.
func TestAValueThatTheDigestMissesKeepsItsPlace(t *testing.T) {
	s := newClient()
	head, tail := s.text(70), s.text(600)
	for i := range 30 {
		if change := s.chat(nil, fmt.Sprint(head, 10+i, tail), s.text(20)).Change; i >= 3 && abs(change.PositionTokens-72) > 8 {
			t.Errorf("request %d: got %+v", i, change)
		}
	}
}

func TestALateMessageIsNamed(t *testing.T) {
	s := newClient()
	system, question, head, tail := s.text(5000), s.text(100), s.text(1000), s.text(2000)
	var change Change
	for range 8 {
		change = cmp.Or(s.chat(nil, system, question, question, head+s.id()+tail, question, s.text(10)).Change, change)
	}
	if change.Part != (Part{Role: "user", Message: 3}) || abs(change.PositionTokens-6200) > 64 {
		t.Errorf("got %+v", change)
	}
}

func TestAValueIsFoundInAShortPrompt(t *testing.T) {
	s, found := newClient(), 0
	for range 100 {
		system := s.text(190)
		s.chat(nil, s.id()[:8]+system, s.text(10))
		if s.chat(nil, s.id()[:8]+system, s.text(10)).Change != (Change{}) {
			found++
		}
	}
	if found < 45 {
		t.Errorf("found the value in %d of 100 prompts", found)
	}
}

func TestANewSystemPromptComesBeforeTheTools(t *testing.T) {
	s := newClient()
	tools := s.tools(8, 200)
	for i := range 10 {
		s.Shuffle(len(tools), func(i, j int) { tools[i], tools[j] = tools[j], tools[i] })
		if change := s.chat(tools, s.text(300), s.text(30)).Change; change.Kind == Value {
			t.Errorf("request %d: got %+v", i, change)
		}
	}
}

// forget overwrites the slots of some of a prompt's blocks, as other prompts do in time.
func (s *client) forget(sketch *record.Sketch, from, to int) {
	for _, key := range sketch.Keys[from:to] {
		*s.blocks.slot(key) = seenBlock{}
	}
}

func TestAPromptOutlivesItsFirstBlocks(t *testing.T) {
	s := newClient()
	sketch := s.sketch(nil, s.text(1000), "Why?")
	s.Compare(sketch, s.now, s.now, 0)
	for i := range 3 {
		s.forget(sketch, i, i+1)
		if got := s.Compare(sketch, s.now, s.now, 0); got.SeenBlocks != len(sketch.Keys) {
			t.Errorf("without block %d: got %+v", i, got)
		}
	}
}

func TestAForgottenPromptIsNoChange(t *testing.T) {
	s := newClient()
	sketch := s.sketch(nil, s.text(1000), "Why?")
	s.Compare(sketch, s.now, s.now, 0)
	s.forget(sketch, 0, len(sketch.Keys))
	if got := s.Compare(sketch, s.now, s.now, 0); got.SeenBlocks > 0 || got.Change != (Change{}) {
		t.Errorf("got %+v", got)
	}
}

// Each tenant's prompt changes at a place of its own, which is new to the history.
func TestManyValuesAreFoundInHeavyTraffic(t *testing.T) {
	s, found := newClient(), 0
	const tenants = 600
	for range tenants {
		head, tail := s.text(70), s.text(300)
		for range 3 {
			if s.chat(nil, head+s.id()+tail).Change != (Change{}) {
				found++
			}
		}
	}
	if found < tenants*9/10 {
		t.Errorf("found %d changes among %d tenants", found, tenants)
	}
}

func TestPartitionsAreKeptApart(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		text := s.text(1000)
		for i := range 3 {
			got := s.Compare(s.Read(reading.Generate, fmt.Appendf(nil, `{"text":"%d%s","cache_salt":"%d"}`, i/2, text, i)).Sketch, s.now, s.now, 0)
			if got.SeenTokens > 0 || got.Change != (Change{}) {
				t.Errorf("salt %d: got %+v", i, got)
			}
		}
	})
}

func TestAShortRepeatIsNoChange(t *testing.T) {
	for name, tokens := range map[string]struct{ changed, repeated, rest int }{
		"a short document before a closing text": {90, 280, 0},
		"an id and a notice before a document":   {4, 150, 2000},
		"a paragraph before a long document":     {190, 3000, 0},
	} {
		s, found := newClient(), 0
		for range 50 {
			repeated := s.text(tokens.repeated)
			s.chat(nil, s.text(tokens.changed)+repeated+s.text(tokens.rest))
			if s.chat(nil, s.text(tokens.changed)+repeated+s.text(tokens.rest)).Change != (Change{}) {
				found++
			}
		}
		if found > 12 {
			t.Errorf("%s: %d of 50 prompts were blamed", name, found)
		}
	}
}

func TestTextThatMovedFarIsNoChange(t *testing.T) {
	s := newClient()
	oldest, later := s.text(130), s.text(2000)
	s.chat(nil, "Be brief.", oldest, later)
	if change := s.chat(nil, "Be brief.", later, s.text(100)).Change; change != (Change{}) {
		t.Errorf("a chat that dropped its oldest turn has the change %+v", change)
	}
}

func TestAKnownValueIsFoundAmongCleanTraffic(t *testing.T) {
	s := newClient()
	head, tail := s.text(70), s.text(500)
	for i := range 30 {
		if change := s.chat(nil, head+s.id()+tail).Change; i >= 2 && change == (Change{}) {
			t.Errorf("the value was not found in request %d", i)
		}
		for range 100 {
			s.chat(nil, s.text(200))
		}
	}
}

func TestOnlyTheSameLargeToolsAreReordered(t *testing.T) {
	s := newClient()
	system, small := s.text(20), s.tools(2, 5)
	for i := range 10 {
		slices.Reverse(small)
		for name, tools := range map[string][]any{"small tools": small, "other tools": s.tools(3+i, 200)} {
			if change := s.chat(tools, name+system, s.text(300)).Change; change != (Change{}) {
				t.Errorf("%s, request %d: got %+v", name, i, change)
			}
		}
	}
}

// The template's marks around 30 short turns put the next message later than its size suggests.
func TestAMessageIsNamedThoughTheTemplateMovesIt(t *testing.T) {
	s := newClient()
	s.tokenize(t)
	turns, question, later := s.texts(31, 5), s.text(1500), s.text(2000)
	var change Change
	for range 4 {
		change = s.chat(nil, append(turns[:31:31], question+s.id(), later, "Why?")...).Change
	}
	if change.Part != (Part{Role: "user", Message: 31}) {
		t.Errorf("got %+v", change)
	}
}

func TestAChangeInTheLastBlockOfAnEndlessPromptIsSafe(t *testing.T) {
	s := newClient()
	head, tail := strings.Repeat(s.text(block/token), record.MaxSketchBlocks-1), s.text(1000)
	for i := range 3 {
		got := s.Compare(s.Read(reading.Generate, []byte(`{"text":"`+head+s.id()+tail+`"}`)).Sketch, s.now, s.now, 0)
		if want := min(i, 1) * (record.MaxSketchBlocks - 1); got.SeenBlocks != want {
			t.Errorf("prompt %d: %d blocks were seen, want %d", i, got.SeenBlocks, want)
		}
	}
}

func TestMovingDocumentsAreFoundAfterMuchCleanTraffic(t *testing.T) {
	s, found := newClient(), 0
	s.readingBudget = budget{spent: searchBurst, at: s.now}
	system, documents := s.text(200), s.texts(10, 200)
	for i := range 200 {
		s.Shuffle(len(documents), func(i, j int) { documents[i], documents[j] = documents[j], documents[i] })
		// Two of the prompts must be in the sample. From then on each is read.
		if change := s.chat(nil, system, strings.Join(documents, "")).Change; i >= 150 && change.Kind == Reordered && change.EndTokens > 1800 {
			found++
		}
	}
	if found < 45 {
		t.Errorf("found in %d of the last 50 prompts", found)
	}
}

func TestNewRecordsWithOldFieldsAreNoChange(t *testing.T) {
	s := newClient()
	s.Thorough = true
	var forms []string
	for name, write := range map[string]func() string{
		"log lines": func() string { return fmt.Sprintf("%s t=%d\n", forms[s.IntN(len(forms))], s.IntN(1e6)) },
		"rows": func() string {
			return fmt.Sprintf("%s%d%s%s%s%s", forms[0][:30], s.IntN(1e6), forms[1][:30], []string{"active", "cancelled"}[s.IntN(2)], forms[2][:130], s.text(10))
		},
	} {
		s.Rand = rand.New(rand.NewPCG(seed, 3))
		blamed, all := 0, 0
		for range 6 {
			system := s.text(300)
			forms = s.texts(6, 40)
			for range 100 {
				var records strings.Builder
				for range 35 {
					records.WriteString(write())
				}
				change := s.chat(nil, system, records.String()).Change
				blamed, all = blamed+change.EndTokens-change.PositionTokens, all+records.Len()/token
			}
		}
		if blamed > all/200 {
			t.Errorf("%s: %d of %d tokens were blamed", name, blamed, all)
		}
	}
}

func TestAValueIsFoundBeforeFixedRecords(t *testing.T) {
	onBothBases(t, func(t *testing.T, s *client) {
		for range 10 {
			var table strings.Builder
			for fields := s.text(60); table.Len() < 1000*s.tokenBytes; {
				table.WriteString(fields + s.id()[:8])
			}
			var change Change
			for range 3 {
				change = s.chat(nil, s.id()+table.String(), s.text(30)).Change
			}
			if change.Kind != Value || change.EndTokens < 850 {
				t.Errorf("got %+v", change)
			}
		}
	})
}

func TestAValueIsFoundBeforeAnother(t *testing.T) {
	s, found := newClient(), 0
	for range 100 {
		head, between, tail := s.text(70+s.IntN(64)), s.text(40+s.IntN(60)), s.text(1000)
		var change Change
		for range 3 {
			change = s.chat(nil, head+s.id()[:12]+between+s.id()[:4]+tail, s.text(30)).Change
		}
		if change.Kind == Value {
			found++
		}
	}
	if found < 90 {
		t.Errorf("found the first value in %d of 100 prompts", found)
	}
}

func TestARepeatOutlastsAProbeThatMisses(t *testing.T) {
	s := search{History: &History{tables: new(tables)}, prompt: &prompt{Sketch: newClient().sketch(nil, strings.Repeat("word ", 2000))}}
	for misses, want := range map[int]int{2: 6000, 3: 1000} {
		s.far = slices.Concat([]chunk{{offset: 1000, seen: true}}, []chunk{{offset: 1400}, {offset: 2000}, {offset: 3000}}[:misses], []chunk{{offset: 6000, seen: true}, {offset: 6400}})
		if end := s.repeatEnd(0); end < want || end > want+700 {
			t.Errorf("after %d misses: it ends at %d, want about %d", misses, end, want)
		}
	}
}
