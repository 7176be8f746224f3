package tokenizer

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
)

// An addedToken is matched whole, before the text is split into words.
type addedToken struct {
	ID         uint32 `json:"-"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	StripLeft  bool   `json:"lstrip"`
	StripRight bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`

	ignored bool // matched, but left as text
}

// isPlain reports whether the token matches whatever is around it, and only itself.
func (a addedToken) isPlain() bool {
	return !a.SingleWord && !a.StripLeft && !a.StripRight && !a.ignored
}

func (a addedToken) isBlank() bool {
	return strings.TrimFunc(a.Content, func(r rune) bool { return unicode.IsSpace(r) || r == spaceMark }) == ""
}

// numberAddedTokens gives ids as the reference does, whatever the files say: the
// vocabulary's, or else the next free one. A repeat changes a token's options.
func numberAddedTokens(listed []addedToken, v *vocabulary) []addedToken {
	var tokens []addedToken
	positions := map[string]int{}
	nextID := uint32(v.size)
	for _, token := range listed {
		if token.Content == "" {
			continue
		}
		if i, repeated := positions[token.Content]; repeated {
			token.ID = tokens[i].ID
			tokens[i] = token
			continue
		}
		var known bool
		token.ID, known = v.id([]byte(token.Content))
		if !known {
			token.ID = nextID
			nextID++
		}
		positions[token.Content] = len(tokens)
		tokens = append(tokens, token)
	}
	return tokens
}

// partitionAddedTokens separates the tokens matched before normalizing from those
// matched after, and normalizes the latter.
func partitionAddedTokens(tokens []addedToken, n normalizer) (raw, normalized []addedToken) {
	for _, token := range tokens {
		if !token.Normalized {
			raw = append(raw, token)
			continue
		}
		token.Content = string(n.apply([]byte(token.Content)))
		if token.Content != "" {
			normalized = append(normalized, token)
		}
	}
	return raw, normalized
}

// separateBlanks takes out the tokens that are only whitespace, such as Gemma's
// newlines, if matching them later changes nothing. The segment cache then holds
// whole turns and not single lines.
func separateBlanks(tokens []addedToken) (markers, blanks []addedToken) {
	var startsMarker [256]bool
	for _, token := range tokens {
		switch {
		case !token.isPlain():
			return tokens, nil
		case token.isBlank():
			blanks = append(blanks, token)
		default:
			markers = append(markers, token)
			startsMarker[token.Content[0]] = true
		}
	}
	for _, blank := range blanks {
		if slices.ContainsFunc([]byte(blank.Content), func(b byte) bool { return startsMarker[b] }) {
			return tokens, nil
		}
	}
	return markers, blanks
}

// addedStep emits added tokens, leftmost and then longest first, and passes on
// the text between them.
type addedStep struct {
	root trieNode
	next step
}

type trieNode struct {
	labels   []byte
	children []*trieNode
	token    *addedToken
}

func withAddedTokens(tokens []addedToken, next step) step {
	if len(tokens) == 0 {
		return next
	}
	s := &addedStep{next: next}
	for i, token := range tokens {
		node := &s.root
		for _, b := range []byte(token.Content) {
			child := bytes.IndexByte(node.labels, b)
			if child < 0 {
				child = len(node.labels)
				node.labels, node.children = append(node.labels, b), append(node.children, new(trieNode))
			}
			node = node.children[child]
		}
		if node.token == nil {
			node.token = &tokens[i]
		}
	}
	return s
}

// longest returns the longest token that text starts with, or nil.
func (n *trieNode) longest(text []byte) (token *addedToken) {
	for _, b := range text {
		child := slices.Index(n.labels, b)
		if child < 0 {
			break
		}
		n = n.children[child]
		if n.token != nil {
			token = n.token
		}
	}
	return token
}

// candidate returns the first position from i at which a token may start.
// upcoming remembers the next position of each first byte, so that the text is
// searched once for each.
func (s *addedStep) candidate(text []byte, i int, upcoming []int) int {
	nearest := len(text)
	for k, b := range s.root.labels {
		if upcoming[k] <= i {
			upcoming[k] = len(text)
			if found := bytes.IndexByte(text[i:], b); found >= 0 {
				upcoming[k] = i + found
			}
		}
		nearest = min(nearest, upcoming[k])
	}
	return nearest
}

func (s *addedStep) run(e *encoding, piece []byte, first bool) {
	upcoming := append(make([]int, 0, 8), make([]int, len(s.root.labels))...)
	done, blanksEnd := 0, 0
	for i := s.candidate(piece, 0, upcoming); i < len(piece); i = s.candidate(piece, i, upcoming) {
		token := s.root.longest(piece[i:])
		if token == nil {
			i++
			continue
		}
		start := i
		i += len(token.Content)
		if token.ignored || token.SingleWord && (endsWith(piece[:start], wordPart) || startsWith(piece[i:], wordPart)) {
			continue
		}
		// As in the reference, blank tokens still match among stripped blanks.
		// blanksEnd keeps each from scanning the rest of them again.
		end := i
		if token.StripRight {
			blanksEnd = skipWith(piece, max(i, blanksEnd), space)
			end = blanksEnd
		}
		if token.StripLeft {
			start = done + len(bytes.TrimRightFunc(piece[done:max(done, start)], unicode.IsSpace))
		}
		if start > done {
			s.next.run(e, piece[done:start], first && done == 0)
		}
		if start < end {
			e.ids = append(e.ids, token.ID)
		}
		done = end
	}
	if done < len(piece) {
		s.next.run(e, piece[done:], first && done == 0)
	}
}
