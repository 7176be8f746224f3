package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// Block ids mean nothing across sessions, but real ones share their tools'
	// definitions, which take about this much.
	sharedOpeningTokens = 12_000
	// A longer pause is a person who has left, and would idle a closed loop's client.
	longestPause = time.Minute
	// A prompt that keeps less than this share of the last one has rewritten its history.
	keptShare = 0.9
	// The least context window that a recording is taken to have had; and the room
	// in it for a chat template's tokens, and for one more turn.
	leastWindow, templateRoom, turnRoom = 1 << 17, 1 << 10, 3 << 10
)

// agentSessions reads the coding sessions of github.com/callanjfox/kv-cache-tester.
type agentSessions struct {
	sessions                      []replay.Session
	requests                      int
	subagents, restarts, longWait int
}

type agentRequest struct {
	Type         string
	In, Out      float64
	ThinkSeconds float64 `json:"think_time"`
	Blocks       []int64 `json:"hash_ids"`
}

func (a *agentSessions) count() int { return a.requests }

// add takes one recorded session.
func (a *agentSessions) add(text string) error {
	var recorded struct {
		BlockTokens float64 `json:"block_size"`
		Requests    []agentRequest
	}
	err := json.Unmarshal([]byte(text), &recorded)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Errorf("%s has the wrong type; block_size is a number, and requests is an array of objects whose in, out, think_time and hash_ids are numbers", mismatch.Field)
	}
	if err != nil || recorded.Requests == nil || recorded.BlockTokens < 1 || recorded.BlockTokens > maxTokens {
		return errors.New("not a coding session; that is one JSON object with block_size and requests")
	}

	var last *agentRequest
	history := 0 // as played: it has every answer whole, where a recording drops the thinking
	for i := range recorded.Requests {
		r := &recorded.Requests[i]
		if r.Type == "subagent" {
			a.subagents++
			continue
		}
		if r.In < 1 || r.In > maxTokens || r.Out < 0 || r.Out > maxTokens {
			return fmt.Errorf("request %d: in must be from 1 to %d, and out from 0", i+1, maxTokens)
		}
		in, window := int(r.In), leastWindow
		for window < in {
			window *= 2
		}
		turn := replay.Turn{Input: replay.Segment{ID: ownID(a.requests)}}
		if last == nil || history > window-turnRoom || recorded.BlockTokens*float64(r.sharedBlocks(last)) < keptShare*last.In {
			if last != nil {
				a.restarts++
			}
			history = min(sharedOpeningTokens, in-1)
			a.sessions = append(a.sessions, replay.Session{Prefix: []replay.Segment{{ID: 1, Tokens: history}}})
		} else {
			if r.ThinkSeconds > longestPause.Seconds() {
				a.longWait++
			}
			turn.Pause = time.Duration(min(max(0, r.ThinkSeconds), longestPause.Seconds()) * float64(time.Second))
		}
		turn.Input.Tokens = max(1, in-history)
		turn.OutputTokens = max(1, min(int(r.Out), window-templateRoom-history-turn.Input.Tokens))
		session := &a.sessions[len(a.sessions)-1]
		session.Turns = append(session.Turns, turn)
		history, last = history+turn.Input.Tokens+turn.OutputTokens, r
		a.requests++
	}
	return nil
}

func (r *agentRequest) sharedBlocks(other *agentRequest) (blocks int) {
	for blocks < min(len(r.Blocks), len(other.Blocks)) && r.Blocks[blocks] == other.Blocks[blocks] {
		blocks++
	}
	return blocks
}

func (a *agentSessions) finish(t *Trace) {
	t.Sessions, t.Repeatable = a.sessions, true
	t.Notes = append(t.Notes, fmt.Sprintf("think_time is read as seconds. The file does not say what sessions share, "+
		"so their first %d tokens are taken to be the same, as tools' definitions are.", sharedOpeningTokens))
	if cmp.Or(a.subagents, a.restarts, a.longWait) > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Subagents left out: %d. Rewritten or full histories, which start a new session: %d. Pauses cut to %.0f s: %d.",
			a.subagents, a.restarts, longestPause.Seconds(), a.longWait))
	}
}
