package chattemplate

import (
	"slices"
	"strings"
)

// loopsOverParts follows vLLM's test for a template that takes a list of parts: it loops over
// the content of an item of messages, there or in a macro, or over a variable called content.
func loopsOverParts(blocks []block) bool {
	items := messageVariables(blocks)
	isContent := func(expression []token) bool {
		variable, found := strings.CutSuffix(pathOf(expression), ".content")
		return found && items[variable]
	}
	var macro []token // the signature of the open one
	for _, b := range blocks {
		switch b.keyword() {
		case "macro":
			macro = b.tokens[1:]
		case "endmacro":
			macro = nil
		case "for":
			_, source := loopHead(b)
			switch {
			case isContent(source):
				return true
			case len(source) != 1:
			case macro == nil && source[0].is("content"), macro != nil && isPassed(blocks, macro, source[0].text, isContent):
				return true
			}
		}
	}
	return false
}

// messageVariables returns the targets of the loops over messages, under that name or another.
func messageVariables(blocks []block) map[string]bool {
	lists := map[string]bool{"messages": true}
	for known := 0; known < len(lists); {
		known = len(lists)
		for _, b := range blocks {
			if b.keyword() != "set" {
				continue
			}
			target, value, _ := cut(b.tokens[1:], "=")
			if lists[pathOf(value)] {
				lists[pathOf(target)] = true
			}
			if len(value) != 2 || !value[0].is("namespace") {
				continue
			}
			for _, argument := range arguments(value[1]) {
				if key, value, named := cut(argument, "="); named && lists[pathOf(value)] {
					lists[pathOf(target)+"."+pathOf(key)] = true
				}
			}
		}
		delete(lists, "")
	}
	items := map[string]bool{}
	for _, b := range blocks {
		if target, source := loopHead(b); lists[pathOf(source)] {
			items[pathOf(target)] = true
		}
	}
	return items
}

func loopHead(b block) (target, source []token) {
	if b.keyword() != "for" {
		return nil, nil
	}
	target, source, _ = cut(b.tokens[1:], "in")
	source, _, _ = cut(source, "if")
	return target, source
}

// pathOf spells a variable and its members as a.b, without slices and filters. Any other expression is "".
func pathOf(tokens []token) string {
	if len(tokens) == 1 && tokens[0].is("(") {
		return pathOf(tokens[0].inside)
	}
	if len(tokens) == 0 || tokens[0].kind != tokenName || slices.ContainsFunc(tokens, isKeyword) {
		return ""
	}
	path := tokens[0].text
	for rest := tokens[1:]; len(rest) > 0 && !rest[0].is("|"); rest = rest[1:] {
		switch {
		case rest[0].is(".") && len(rest) > 1:
			path, rest = path+"."+rest[1].text, rest[1:]
		case rest[0].is("[") && constantKey(rest[0]) != "":
			path += "." + constantKey(rest[0])
		case !isSlice(rest[0]):
			return ""
		}
	}
	return path
}

func arguments(group token) (all [][]token) {
	for rest := group.inside; len(rest) > 0; {
		var argument []token
		argument, rest, _ = cut(rest, ",")
		all = append(all, argument)
	}
	return all
}

// isPassed reports whether some call gives a macro's parameter an expression that matches.
func isPassed(blocks []block, signature []token, parameter string, matches func([]token) bool) bool {
	position := slices.Index(parameterNames(signature), parameter)
	var search func([]token) bool
	search = func(tokens []token) bool {
		for i, t := range tokens {
			if search(t.inside) {
				return true
			}
			if i == 0 || !t.is("(") || !tokens[i-1].is(signature[0].text) {
				continue
			}
			for at, argument := range arguments(t) {
				if key, value, named := cut(argument, "="); named && pathOf(key) == parameter && matches(value) || at == position && matches(argument) {
					return true
				}
			}
		}
		return false
	}
	return position >= 0 && slices.ContainsFunc(blocks, func(b block) bool { return search(b.tokens) })
}
