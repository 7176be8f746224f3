package cachefeed

import (
	"math"

	"github.com/tinylib/msgp/msgp"
)

// No prompt has this id, so a page that is given it matches none, nor do those that follow.
const foreignToken = math.MaxUint32

// extraKeys is what vLLM hashes into an event's pages besides their tokens.
type extraKeys struct {
	// texts is the first page's strings, which are not tagged: the adapter's name if there is one, then the salt if there is one.
	texts    int
	lastText []byte
	// The page numbered firstOpaque is the first with media or embeddings, for which its tokens only stand in.
	hasOpaque   bool
	firstOpaque int
}

func (k *extraKeys) read(u *unpacker) {
	for page, pages := 0, u.array(); page < pages && u.err == nil; page++ {
		if u.null() {
			continue
		}
		for keys := u.array(); keys > 0 && u.err == nil; keys-- {
			isText := u.nextType() == msgp.StrType
			if isText && page == 0 {
				k.texts, k.lastText = k.texts+1, u.text()
				continue
			}
			if !isText && !k.hasOpaque {
				k.hasOpaque, k.firstOpaque = true, page
			}
			u.skip(1)
		}
	}
}

// apply comes after all of the event's fields, whose order is not fixed.
func (k *extraKeys) apply(event *Event) {
	if k.texts > 1 || k.texts == 1 && event.Adapter == "" {
		event.Salt = string(k.lastText)
	}
	if k.hasOpaque && k.firstOpaque < len(event.Hashes) && len(event.Tokens) > 0 {
		event.Tokens[k.firstOpaque*event.PageTokens] = foreignToken
	}
}
