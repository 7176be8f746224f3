package prompt

import "testing"

// Each row is the turns of one conversation.
var conversations = []struct {
	route Route
	turns []string
}{
	{Chat, []string{
		`{"messages":[{"role":"system","content":"S"},{"role":"user","content":"one"}]}`,
		`{"stream":true, "messages": [{"content":"S", "role":"system"}, {"role":"user","content":[{"type":"text","text":"one"}]},{"role":"assistant","content":"A"},{"role":"user","content":"more"}]}`,
	}},
	{Chat, []string{`{"messages":[{"role":"system","content":"S"},{"role":"user","content":"two"}]}`}},
	{Chat, []string{`{"messages":[{"role":"system","content":"T"},{"role":"user","content":"two"}]}`}},
	{Messages, []string{
		`{"system":"S","messages":[{"role":"user","content":[{"type":"text","text":"three","cache_control":{"type":"ephemeral"}}]}]}`,
		`{"system":[{"type":"text","text":"S"}],"messages":[{"role":"user","content":"three"},{"role":"assistant","content":"A"}]}`,
	}},
	{Responses, []string{`{"input":"four"}`, `{"input":[{"role":"user","content":[{"type":"input_text","text":"four"}]},{"type":"function_call"}]}`}},
	{Generate, []string{
		`{"text":"<|im_start|>user\nfive<|im_start|>assistant\n"}`,
		`{"text":"<|im_start|>user\nfive<|im_start|>assistant\nA<|im_start|>user\nmore<|im_start|>assistant\n"}`,
	}},
	{Completions, []string{`{"prompt":"User: six\nAssistant:"}`, `{"prompt":"User: six\nAssistant: A\nUser: more\nAssistant:"}`}},
	{Generate, []string{`{"input_ids":[1,2]}`}},
	{Generate, []string{`{"input_ids":[1,3]}`}},
	{Embeddings, []string{`{"input":"seven"}`}},
}

func TestTheOpeningIsTheSameInEachTurnAndInNoOtherConversation(t *testing.T) {
	seen := make(map[uint64]string)
	for _, c := range conversations {
		opening := Opening(c.route, []byte(c.turns[0]))
		if other, taken := seen[opening]; taken {
			t.Errorf("%s opens as %s does", c.turns[0], other)
		}
		seen[opening] = c.turns[0]
		for _, turn := range c.turns {
			if Opening(c.route, []byte(turn)) != opening {
				t.Errorf("%s opens otherwise than %s", turn, c.turns[0])
			}
		}
	}
}

func FuzzOpening(f *testing.F) {
	for _, c := range conversations {
		f.Add(uint8(c.route), []byte(c.turns[len(c.turns)-1]))
	}
	f.Fuzz(func(t *testing.T, route uint8, body []byte) {
		first := Opening(Route(route), body)
		Opening(Chat, []byte(conversations[0].turns[0]))
		if Opening(Route(route), body) != first {
			t.Error("the opening depends on an earlier body")
		}
	})
}
