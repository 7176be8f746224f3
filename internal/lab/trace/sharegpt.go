package trace

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/prompt"
)

// UsualPause is a default for Options.Pause: a person who reads an answer and types.
const UsualPause = 30 * time.Second

// A message from any other sender is part of a prompt.
var answerers = []string{"gpt", "chatgpt", "bing", "bard", "assistant", "model", "function_call"}

// Scraped text has broken UTF-8 and half surrogate pairs.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// conversations reads ShareGPT's, and keeps only the lengths of their messages.
type conversations struct {
	options  Options
	sessions []replay.Session

	requests, unanswered int
}

type message struct {
	From    string `json:"from"`
	Value   string `json:"value"`
	Role    string `json:"role"`
	Content string `json:"content"`
}

func (c *conversations) count() int { return c.requests }

func (c *conversations) add(record string) error {
	var recorded struct {
		System        string    `json:"system"`
		Conversations []message `json:"conversations"`
		Conversation  []message `json:"conversation"`
	}
	if json.Unmarshal([]byte(record), &recorded, lenient) != nil || recorded.Conversations == nil && recorded.Conversation == nil {
		return errors.New("not a ShareGPT conversation; that is one JSON object whose conversations is an array of objects with the strings from and value")
	}
	session, err := c.session(slices.Concat([]message{{From: "system", Value: recorded.System}}, recorded.Conversations, recorded.Conversation))
	if len(session.Turns) == 0 {
		c.unanswered++
		return err
	}
	c.sessions, c.requests = append(c.sessions, session), c.requests+len(session.Turns)
	return nil
}

func (c *conversations) session(messages []message) (replay.Session, error) {
	var session replay.Session
	inputTokens, allTokens, asked := 0, 0, false
	for _, m := range messages {
		sender, text := strings.ToLower(cmp.Or(m.From, m.Role)), cmp.Or(m.Value, m.Content)
		if text == "" {
			continue
		}
		tokens, err := c.tokens(text)
		allTokens += tokens
		switch isAnswer, turns := slices.Contains(answerers, sender), len(session.Turns); {
		case err != nil:
			return replay.Session{}, err
		case allTokens > maxTokens:
			return replay.Session{}, fmt.Errorf("the conversation is over %d tokens; leave it out", maxTokens)
		case sender == "system" && turns+inputTokens == 0:
			session.Prefix = append(session.Prefix, replay.Segment{ID: xxhash.Sum64String(text), Tokens: tokens})
		case isAnswer && asked:
			turn := replay.Turn{Input: replay.Segment{ID: ownID(c.requests + turns), Tokens: inputTokens}, OutputTokens: tokens}
			if turns > 0 {
				turn.Pause = c.options.Pause
			}
			session.Turns, inputTokens, asked = append(session.Turns, turn), 0, false
		case isAnswer && turns > 0:
			session.Turns[turns-1].OutputTokens += tokens
		default: // The later parts of a conversation that was split open with an answer.
			inputTokens, asked = inputTokens+tokens, !isAnswer
		}
	}
	return session, nil
}

func (c *conversations) tokens(text string) (int, error) {
	const bytesPerToken = prompt.BlockBytes / prompt.BlockTokens
	if c.options.Encoder == nil {
		return (len(text) + bytesPerToken - 1) / bytesPerToken, nil
	}
	body, _ := json.Marshal(map[string]string{"prompt": text}, lenient) // every string can be encoded
	ids, err := c.options.Encoder.Encode(prompt.Completions, body)
	return max(1, len(ids)), err
}

func (c *conversations) finish(t *Trace) {
	t.Sessions, t.Repeatable, t.Flags = c.sessions, true, []string{PauseFlag, TokenizerFlag}
	t.Notes = append(t.Notes, fmt.Sprintf("Each turn is taken to come %v s after the answer before it; --%s changes that.", c.options.Pause.Seconds(), PauseFlag),
		"Only the lengths of messages are kept, and a replay sends random words.")
	if c.options.Encoder == nil {
		t.Notes = append(t.Notes, "Tokens are estimated at 4 bytes each; --"+TokenizerFlag+" counts them.")
	}
	if c.unanswered > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Conversations with no answered message are left out: %d.", c.unanswered))
	}
}
