package commands

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/observe/recorder"
)

// Requests come at this rate, which eight simulated workers can serve.
const requestsPerSecond = 5

var epoch = time.Date(2024, 3, 1, 9, 0, 0, 0, time.UTC)

// A writer makes up a file. Its errors wait for Flush.
type writer struct {
	*bufio.Writer
	random *rand.Rand
}

func (w writer) linef(format string, args ...any) { fmt.Fprintf(w, format+"\n", args...) }

func (w writer) between(low, high int) int { return low + w.random.IntN(high-low) }

func (w writer) seconds(request int) float64 {
	return (float64(request) + w.random.Float64()) / requestsPerSecond
}

// text gives a JSON string. Half of its words are joined, so that a tokenizer has work to do.
func (w writer) text(words int) string {
	var text strings.Builder
	for range words {
		text.WriteString([]string{" ", " ", " ", "", "", "", ", ", `.\n`}[w.random.IntN(8)])
		text.WriteString(lexicon.Words[w.random.IntN(len(lexicon.Words))])
	}
	return `"` + text.String() + `"`
}

func encoded(value any) []byte {
	data, _ := json.Marshal(value) // these values all can be
	return data
}

// A turn is one request of a chat.
type turn struct {
	number, parent, chat       int
	seconds                    float64
	promptTokens, outputTokens int
}

// chats visits the turns of several chats at a time, each of about five turns.
func (w writer) chats(requests int, visit func(turn)) {
	open := make([]turn, openChats)
	for i := range requests {
		t := &open[i%len(open)]
		if t.promptTokens == 0 || w.random.IntN(5) == 0 {
			*t = turn{number: -1, chat: i, promptTokens: systemTokens}
		}
		t.parent, t.number, t.seconds = t.number, i, w.seconds(i)
		t.promptTokens += t.outputTokens + w.between(50, 500)
		t.outputTokens = w.between(20, 300)
		visit(*t)
	}
}

const openChats, systemTokens, systemPrompts = 100, 1024, 20

func (t turn) blocks(blockTokens int) (ids []uint64) {
	for start := 0; start < t.promptTokens; start += blockTokens {
		owner := systemPrompts + t.chat
		if start < systemTokens {
			owner = t.chat % systemPrompts
		} else if start+blockTokens > t.promptTokens { // no other prompt ends here
			owner = 1<<24 + t.number
		}
		ids = append(ids, uint64(owner)<<12+uint64(start/blockTokens))
	}
	return ids
}

func azure(w writer, rows int) {
	w.linef("TIMESTAMP,ContextTokens,GeneratedTokens")
	w.chats(rows, func(t turn) {
		at := epoch.Add(time.Duration(t.seconds * float64(time.Second)))
		w.linef("%s,%d,%d", at.Format("2006-01-02 15:04:05.000000-07:00"), t.promptTokens, t.outputTokens)
	})
}

func burstGPT(w writer, rows int) {
	w.linef("Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type")
	w.chats(rows, func(t turn) {
		w.linef("%.0f,%032x,4,GPT-4,%d,%d,%d,Conversation log", t.seconds, t.chat, t.promptTokens, t.outputTokens, t.promptTokens+t.outputTokens)
	})
}

func mooncake(w writer, requests int) {
	w.chats(requests, func(t turn) {
		w.linef(`{"timestamp":%.0f,"input_length":%d,"output_length":%d,"hash_ids":%s}`, 1000*t.seconds, t.promptTokens, t.outputTokens, encoded(t.blocks(512)))
	})
}

func bailian(w writer, requests int) {
	w.chats(requests, func(t turn) {
		w.linef(`{"chat_id":%d,"parent_chat_id":%d,"timestamp":%.3f,"input_length":%d,"output_length":%d,"hash_ids":%s}`,
			t.number, t.parent, t.seconds, t.promptTokens, t.outputTokens, encoded(t.blocks(16)))
	})
}

func recorded(w writer, requests int) {
	w.linef("%s", encoded(recorder.Header{Format: recorder.FormatName, Version: recorder.Version, Started: epoch}))
	w.chats(requests, func(t turn) {
		e := recorder.Entry{AtMillis: 1000 * t.seconds, DurationMillis: 4000, PromptTokens: t.promptTokens, OutputTokens: t.outputTokens, QuotesAnswer: t.parent >= 0}
		for _, id := range t.blocks(64) {
			e.Blocks = binary.LittleEndian.AppendUint64(e.Blocks, id)
		}
		w.linef("%s", encoded(e))
	})
}

func codingSessions(w writer, sessions int) {
	for session := range sessions {
		t, requests := turn{chat: session, promptTokens: 15_000}, make([]string, 30)
		for i := range requests {
			t.promptTokens += w.between(400, 3000)
			requests[i] = fmt.Sprintf(`{"in":%d,"out":%d,"think_time":5,"hash_ids":%s}`, t.promptTokens, w.between(20, 300), encoded(t.blocks(64)))
		}
		w.linef(`{"block_size":64,"requests":[%s]}`, strings.Join(requests, ","))
	}
}

func shareGPT(w writer, conversations int) {
	opening := "["
	for range conversations {
		turns := make([]string, w.between(1, 7))
		for i := range turns {
			turns[i] = fmt.Sprintf(`{"from":"human","value":%s},{"from":"gpt","value":%s}`, w.text(w.between(10, 150)), w.text(w.between(50, 600)))
		}
		w.linef(`%s{"conversations":[%s]}`, opening, strings.Join(turns, ","))
		opening = ","
	}
	w.linef("]")
}

func bodies(w writer, requests int) {
	var systems [systemPrompts]string
	for i := range systems {
		systems[i] = `{"role":"system","content":` + w.text(systemTokens) + "}"
	}
	var histories [openChats]string
	w.chats(requests, func(t turn) {
		history := &histories[t.number%openChats]
		if t.parent < 0 {
			*history = systems[t.chat%systemPrompts]
		}
		*history += `,{"role":"user","content":` + w.text(w.between(50, 500)) + "}"
		w.linef(`{"model":"m","max_tokens":%d,"messages":[%s]}`, t.outputTokens, *history)
		*history += `,{"role":"assistant","content":` + w.text(t.outputTokens) + "}"
	})
}

func oneLongChat(w writer, messages int) {
	fmt.Fprint(w, `{"messages":[`)
	for i := range messages - 1 {
		fmt.Fprintf(w, `{"role":%q,"content":%s},`, []string{"user", "assistant"}[i%2], w.text(50))
	}
	w.linef(`{"role":"user","content":"Go on."}]}`)
}

func config(w writer, tenants int) {
	for _, key := range [][2]string{{"tenant-api-key", "key-%016x"}, {"tenant-tokens-per-minute", "%d"}} {
		w.linef("%s:", key[0])
		for i := range tenants {
			w.linef("  tenant%d: "+key[1], i, 1000+i)
		}
	}
}
