package admin

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A selector picks the workers that meet all its terms. Its syntax is SMG's, which is Kubernetes' with any text for a value.
type selector []term

type term struct {
	label   string
	values  []string
	negated bool
}

const valuePattern = `"(?:[^"\\]|\\["\\])*"|[^\s,()"=][^\s,()"]*`

var (
	valueSyntax = regexp.MustCompile(valuePattern)
	termSyntax  = regexp.MustCompile(strings.ReplaceAll(
		`^\s*([\w./-]+)(?:\s*(!?=)\s*(VALUE)|\s+(in|notin)\s*\((\s*(?:VALUE)(?:\s*,\s*(?:VALUE))*)\s*\))\s*(,|$)`, "VALUE", valuePattern))
)

// parseSelector refuses an empty text, which is likely a variable that was not set.
func parseSelector(text string) (s selector, err error) {
	for rest, more := text, true; more; {
		match := termSyntax.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf("the selector cannot be read from byte %d; write terms such as a=b, a!=b, a in (b,c) or a notin (b,c), with commas between", len(text)-len(rest))
		}
		t := term{label: match[1], values: valueSyntax.FindAllString(match[3]+match[5], -1), negated: match[2] == "!=" || match[4] == "notin"}
		for i, value := range t.values {
			if value[0] == '"' {
				t.values[i], _ = strconv.Unquote(value) // one with a line break matches nothing
			}
		}
		s, rest, more = append(s, t), rest[len(match[0]):], match[6] == ","
	}
	return s, nil
}

func (s selector) matches(labels map[string]string) bool {
	return !slices.ContainsFunc(s, func(t term) bool {
		value, has := labels[t.label]
		return (has && slices.Contains(t.values, value)) == t.negated
	})
}

func (s selector) reads(label string) bool {
	return slices.ContainsFunc(s, func(t term) bool { return t.label == label })
}
