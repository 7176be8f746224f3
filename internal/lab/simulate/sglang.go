package simulate

import (
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/sglangrule"
)

// SGLangName is sglang_router 0.3.2's default policy, with its own tree of text in place of warmpath's index.
const SGLangName = "sglang_router"

type sglangRouter struct {
	*simulation
	rule    *sglangrule.Router
	workers map[*call]int
}

func (r *sglangRouter) arrive(c *call) {
	from := c.conversation
	r.workers[c], _ = r.rule.Place(r.now, ChatOf(from.session, from.index, from.turn))
	r.sendTo(c, r.workers[c])
}

func (r *sglangRouter) leave(c *call) {
	r.rule.Finish(r.workers[c])
	delete(r.workers, c)
}

// ChatOf is what one turn of a session sends. The session's index makes its answers its own.
func ChatOf(session *replay.Session, index, turn int) sglangrule.Chat {
	chat := append(make(sglangrule.Chat, 0, 2+2*turn), session.Prefix)
	for i := 0; i < turn && !session.Standalone; i++ {
		earlier := conversation{index: index, turn: i}
		pair := []replay.Segment{session.Turns[i].Input, {ID: earlier.ownToken(), Tokens: session.Turns[i].OutputTokens}}
		chat = append(chat, pair[:1], pair[1:])
	}
	return append(chat, []replay.Segment{session.Turns[turn].Input})
}
