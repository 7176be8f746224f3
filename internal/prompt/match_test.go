package prompt

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/prefixindex"
)

var document = strings.Repeat("A long shared document. ", 200)

func userTurn(text string) string { return `{"role":"user","content":"` + text + `"}` }

func imageTurn(url string) string {
	return `{"role":"user","content":[{"type":"image_url","image_url":{"url":"` + url + `"}},{"type":"text","text":"` + document + `"}]}`
}

// matchedShare returns the part of the first body's prompt that an index finds in the second's.
func matchedShare(r *Reader, route Route, first, second string) float64 {
	index := prefixindex.New()
	worker := index.AddWorker(1 << 20)
	held := r.Read(route, []byte(first)).Prompt
	index.Claim(worker, prefixindex.Request{Prompt: held})
	matches := index.Match(prefixindex.Request{Prompt: r.Read(route, []byte(second)).Prompt})
	return float64(matches.ByWorker[worker].PromptTokens) / float64(held.Tokens())
}

func TestWhatMatches(t *testing.T) {
	const all, half, nothing = 1.0, 0.5, 0.0
	turn := userTurn(document)
	chat := func(fields string, turns ...string) string {
		return `{` + fields + `"messages":[` + strings.Join(turns, ",") + `]}`
	}
	text := func(fields, text string) string { return `{` + fields + `"text":"` + text + `"}` }
	anthropicImage := func(data string) string {
		return `{"role":"user","content":[{"type":"image","source":{"type":"base64","data":"` + data + `"}},{"type":"text","text":"` + document + `"}]}`
	}
	tooDeep := `"tools":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + ","

	tests := []struct {
		name          string
		route         Route
		first, second string
		want          float64
	}{
		{"a later turn", Chat, chat(twoTools+",", turn), chat(twoTools+",", turn, `{"role":"assistant","content":"a"}`, hello), all},
		{"a later turn of a body beyond the bounds", Chat, chat(tooDeep, turn), chat(tooDeep, turn, hello), all},
		{"another spelling", Chat, chat("", turn), chat(`"temperature":1,`, `{ "content": "\u0041`+document[1:]+`", "role": "user" }`), all},
		{"another model name", Chat, chat(`"model":"a",`, turn), chat(`"model":"b","cache_salt":"",`, turn), all},
		{"one adapter, named in two ways", Chat, chat(`"model":"a: x","lora_path":"y",`, turn), chat(`"lora_path":["x"],`, turn), all},
		{"a cache mark that moved on", Messages, chat("", `{"role":"user","content":[{"type":"text","text":"`+document+`","cache_control":{}}]}`), chat("", turn, hello), all},
		{"the same image", Chat, chat("", imageTurn("a")), chat("", imageTurn("a"), hello), all},
		{"other documents", Rerank, `{"query":"` + document + `","documents":["a"]}`, `{"query":"` + document + `","documents":["b"]}`, all},

		{"another image, after shared text", Chat, chat("", turn, imageTurn("a")), chat("", turn, imageTurn("b")), half},
		{"another Anthropic image", Messages, chat("", turn, anthropicImage("a")), chat("", turn, anthropicImage("b")), half},
		{"another image at a placeholder", Generate, text(`"image_data":"a",`, document+"<image>"+document), text(`"image_data":"b",`, document+"<image>"+document), half},

		{"another image with no placeholder", Generate, text(`"image_data":"a",`, document), text(`"image_data":"b",`, document), nothing},
		{"other tools", Chat, chat(twoTools+",", turn), chat(`"tools":[{"function":{"name":"h"}}],`, turn), nothing},
		{"another adapter", Chat, chat(`"model":"a:x",`, turn), chat(`"model":"a:y",`, turn), nothing},
		{"the base model", Generate, text(`"lora_path":"x",`, document), text("", document), nothing},
		{"another salt", Messages, chat(`"cache_salt":"a",`, turn), chat(`"cache_salt":"b",`, turn), nothing},
		{"a salt is no extra key", Chat, chat(`"cache_salt":"a",`, turn), chat(`"extra_key":"a",`, turn), nothing},
		{"another history", Responses, `{"previous_response_id":"a","input":[` + turn + `]}`, `{"previous_response_id":"b","input":[` + turn + `]}`, nothing},
	}
	for basis, r := range readers(t) {
		for _, tt := range tests {
			// Only whole blocks match, and an image takes a few.
			if got := matchedShare(r, tt.route, tt.first, tt.second); !(got <= tt.want && got >= tt.want-0.1) {
				t.Errorf("%s, on %s: matched %.2f, want %.1f", tt.name, basis, got, tt.want)
			}
		}
	}
}

func TestTemplateThatHidesAnImageFallsBackToBytes(t *testing.T) {
	r := NewReader()
	r.SetEncoder(newEncoder(t, `{# image #}{{ messages[0].content[-1].text }}`, Rendering{}))
	if got := matchedShare(r, Chat, `{"messages":[`+imageTurn("a")+`]}`, `{"messages":[`+imageTurn("b")+`]}`); got != 0 {
		t.Errorf("matched %.2f past another image", got)
	}
}
