package chattemplate

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

type blockKind uint8

const (
	blockText      blockKind = iota
	blockOutput              // {{ … }}
	blockStatement           // {% … %}
)

// A block is literal text, with whitespace control applied, or one tag.
type block struct {
	kind   blockKind
	text   string
	tokens []token
}

type tokenKind uint8

const (
	tokenName tokenKind = iota
	tokenString
	tokenNumber
	tokenOperator
	tokenGroup // text is the opening bracket
)

type token struct {
	kind   tokenKind
	text   string
	inside []token
}

func (t token) is(text string) bool { return t.text == text }

var closers = map[string]string{"(": ")", "[": "]", "{": "}"}

const maxBracketDepth = 100

var (
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	rawEnd   = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	lexemes  = []*regexp.Regexp{
		tokenName:     regexp.MustCompile(`^[\pL_][\pL\pN_]*`),
		tokenString:   regexp.MustCompile(`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`),
		tokenNumber:   regexp.MustCompile(`^(?:0[xXoObB][0-9a-fA-F_]+|\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?)`),
		tokenOperator: regexp.MustCompile(`^(?:\*\*|//|[=!<>]=|[-+*/%~<>=.,:|])`),
	}
)

type lexer struct {
	source string
	at     int
	blocks []block
}

// split cuts a template into blocks, with the settings that transformers uses:
// trim_blocks and lstrip_blocks on, keep_trailing_newline off.
func split(source string) ([]block, error) {
	l := &lexer{source: strings.TrimSuffix(newlines.Replace(source), "\n")}
	for next := tagStart; ; {
		found := next.FindStringIndex(l.rest())
		if found == nil && next == rawEnd {
			return nil, errors.New("{% raw %} is never closed")
		}
		if found == nil {
			l.addText(l.rest())
			return l.blocks, nil
		}
		start := l.at + found[0]
		opener := tagStart.FindString(l.source[start:])
		l.textBefore(start, opener)
		l.at = start + len(opener)
		tag, err := l.tag(opener[1])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(l.source[:start], "\n"), err)
		}
		next = tagStart
		switch {
		case tag.keyword() == "raw":
			next = rawEnd
		case tag.keyword() != "endraw" && tag.kind != blockText:
			l.blocks = append(l.blocks, tag)
		}
	}
}

// keyword returns a statement's first word.
func (b block) keyword() string {
	if b.kind != blockStatement {
		return ""
	}
	return b.tokens[0].text
}

func (l *lexer) rest() string { return l.source[l.at:] }

func (l *lexer) skipSpace() { l.at = len(l.source) - len(strings.TrimLeftFunc(l.rest(), isSpace)) }

func (l *lexer) addText(text string) {
	if text != "" {
		l.blocks = append(l.blocks, block{kind: blockText, text: text})
	}
}

func (l *lexer) textBefore(end int, opener string) {
	text := l.source[l.at:end]
	switch opener {
	case "{{-", "{%-", "{#-":
		text = strings.TrimRightFunc(text, isSpace)
	case "{%", "{#":
		line := strings.LastIndexByte(text, '\n') + 1
		startsLine := line > 0 || l.at == 0 || l.source[l.at-1] == '\n'
		if startsLine && Strip(text[line:]) == "" {
			text = text[:line]
		}
	}
	l.addText(text)
}

// tag reads to the end of a tag, and on through the whitespace that it swallows.
// A comment comes back as empty text.
func (l *lexer) tag(marker byte) (tag block, err error) {
	switch marker {
	case '#':
		length := strings.Index(l.rest(), "#}")
		if length < 0 {
			return tag, errors.New("a comment is never closed")
		}
		l.at += length
	case '{':
		tag.kind = blockOutput
		tag.tokens, err = l.tokens("}}", 0)
	default:
		tag.kind = blockStatement
		tag.tokens, err = l.tokens("%}", 0)
	}
	if err == nil && tag.kind != blockText && len(tag.tokens) == 0 {
		err = errors.New("a tag is empty")
	}
	if err != nil {
		return tag, err
	}

	control := l.source[l.at-1]
	l.at += len("%}")
	if control == '-' {
		l.skipSpace()
	} else if control != '+' && marker != '{' && strings.HasPrefix(l.rest(), "\n") {
		l.at++
	}
	return tag, nil
}

// tokens reads up to the closer, and stops at it.
func (l *lexer) tokens(closer string, depth int) ([]token, error) {
	if depth > maxBracketDepth {
		return nil, fmt.Errorf("brackets nest over %d deep", maxBracketDepth)
	}
	var tokens []token
	for {
		l.skipSpace()
		if depth == 0 && (strings.HasPrefix(l.rest(), "-"+closer) || strings.HasPrefix(l.rest(), "+"+closer)) {
			l.at++
		}
		if strings.HasPrefix(l.rest(), closer) {
			return tokens, nil
		}
		next, err := l.token(closer, depth)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, next)
	}
}

func (l *lexer) token(closer string, depth int) (token, error) {
	if l.rest() == "" {
		return token{}, fmt.Errorf("want %s before the end", closer)
	}
	if opener := l.rest()[:1]; closers[opener] != "" {
		l.at++
		inside, err := l.tokens(closers[opener], depth+1)
		l.at++
		return token{kind: tokenGroup, text: opener, inside: inside}, err
	}
	for kind, pattern := range lexemes {
		if text := pattern.FindString(l.rest()); text != "" {
			l.at += len(text)
			return token{kind: tokenKind(kind), text: text}, nil
		}
	}
	return token{}, fmt.Errorf("want %s, found %.10q", closer, l.rest())
}
