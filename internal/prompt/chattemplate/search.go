package chattemplate

import "slices"

// hoistSearches moves the condition of a loop that only searches into its head:
//
//	{% for x in xs %}{% if test %}{% set ns.found = x %}{% endif %}{% endfor %}
//	{% for x in xs if test %}{% set ns.found = x %}{% endfor %}
//
// The library then skips its costly bookkeeping for the items that fail the
// test. gpt-oss's template runs such a loop over the chat for each tool call.
func hoistSearches(blocks []block) []block {
	var out []block
	for len(blocks) > 0 {
		if !isSearch(blocks) {
			out, blocks = append(out, blocks[0]), blocks[1:]
			continue
		}
		head := block{kind: blockStatement, tokens: slices.Concat(blocks[0].tokens, blocks[1].tokens)}
		out, blocks = append(out, head, blocks[2], blocks[4]), blocks[5:]
	}
	return out
}

func isSearch(blocks []block) bool {
	shape := []string{"for", "if", "set", "endif", "endfor"}
	if len(blocks) < len(shape) || !slices.EqualFunc(blocks[:len(shape)], shape, func(b block, keyword string) bool { return b.keyword() == keyword }) {
		return false
	}
	head, test, assignment := blocks[0].tokens, blocks[1].tokens[1:], blocks[2].tokens[1:]
	// The library then runs every test before the first assignment, so the test must
	// not depend on the assigned variable, directly or through a macro.
	return len(assignment) > 0 && !mentions(head, "if", "recursive") && !mentions(assignment, "loop") &&
		!mentions(test, "loop", "if", "(", assignment[0].text)
}

// mentions reports whether any of the texts is among the tokens, at any depth.
func mentions(tokens []token, texts ...string) bool {
	return slices.ContainsFunc(tokens, func(t token) bool { return slices.Contains(texts, t.text) || mentions(t.inside, texts...) })
}
