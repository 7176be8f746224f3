//go:build unix

package parity

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	uuid        = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	randomID    = regexp.MustCompile(`-[0-9A-Za-z]{24}$`)
	digits      = regexp.MustCompile(`[0-9]+`)
	metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// A fact is one aspect of one call, such as its status or one field of its reply.
type fact struct{ call, aspect string }

// facts holds the sorted set of values that each fact had.
type facts map[fact][]string

const absent = "absent"

func (f facts) add(key fact, value string) {
	if at, found := slices.BinarySearch(f[key], value); !found {
		f[key] = slices.Insert(f[key], at, value)
	}
}

func (f facts) value(key fact) string { return cmp.Or(strings.Join(f[key], " "), absent) }

// A mismatch is a fact on which the routers disagree. In the table of
// differences each field is a pattern: * is any text, and | parts alternatives.
type mismatch struct{ call, aspect, theirs, ours string }

func (m mismatch) String() string {
	return fmt.Sprintf("{%q, %#q, %#q, %#q}", m.call, m.aspect, m.theirs, m.ours)
}

// compare leaves out what merely follows from another mismatch: the rest of a
// call whose statuses differ, the fields of a body that one side lacks, and so on.
func compare(theirs, ours facts) (mismatches []mismatch) {
	differs := func(key fact) bool { return theirs.value(key) != ours.value(key) }
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	for key := range all {
		family, _, _ := strings.Cut(key.aspect, " ")
		causes := []string{"status", family}
		if family == "json" {
			causes = append(causes, "body")
		}
		follows := slices.ContainsFunc(causes, func(cause string) bool { return cause != key.aspect && differs(fact{key.call, cause}) })
		if who, _, ok := strings.Cut(key.aspect, " got"); ok {
			route := fact{key.call, who + " got"}
			follows = follows || key != route && differs(route)
		}
		if differs(key) && !follows {
			mismatches = append(mismatches, mismatch{key.call, key.aspect, theirs.value(key), ours.value(key)})
		}
	}
	slices.SortFunc(mismatches, func(a, b mismatch) int { return strings.Compare(a.String(), b.String()) })
	return mismatches
}

func (m mismatch) covers(seen mismatch) bool {
	return matches(m.call, seen.call) && matches(m.aspect, seen.aspect) && matches(m.theirs, seen.theirs) && matches(m.ours, seen.ours)
}

// each gives a pattern for every alternative of the call and of the aspect,
// so that none of them can outlive what it describes.
func (m mismatch) each() (patterns []mismatch) {
	for call := range strings.SplitSeq(m.call, "|") {
		for aspect := range strings.SplitSeq(m.aspect, "|") {
			patterns = append(patterns, mismatch{call, aspect, m.theirs, m.ours})
		}
	}
	return patterns
}

func matches(pattern, text string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "|"), func(alternative string) bool {
		head, tail, wild := strings.Cut(alternative, "*")
		rest, ok := strings.CutPrefix(text, head)
		if !ok || !wild {
			return ok && rest == ""
		}
		for i := range len(rest) + 1 {
			if matches(tail, rest[i:]) {
				return true
			}
		}
		return false
	})
}
