package flags

import "strings"

var foldSeparators = strings.NewReplacer("_", "-")

// Nearest returns the candidate that word most likely misspells, if any is
// close. Letter case and the choice between - and _ do not count. Ties go to
// the earlier candidate.
func Nearest(word string, candidates []string) (string, bool) {
	const maxWordBytes = 128
	if word == "" || len(word) > maxWordBytes {
		return "", false
	}
	word = fold(word)
	best, bestDistance := "", max(1, len(word)/3)+1
	for _, candidate := range candidates {
		if d := editDistance(word, fold(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	if best != "" {
		return best, true
	}
	// It is not a typo: perhaps a part of the name is missing or extra.
	const minSharedBytes = 4
	bestShared := minSharedBytes - 1
	for _, candidate := range candidates {
		if folded := fold(candidate); strings.Contains(folded, word) || strings.Contains(word, folded) {
			if shared := min(len(word), len(folded)); shared > bestShared {
				best, bestShared = candidate, shared
			}
		}
	}
	return best, best != ""
}

func fold(word string) string { return foldSeparators.Replace(strings.ToLower(word)) }

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	twoAbove, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range above {
		above[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			change := above[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, above[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], twoAbove[j-2]+1)
			}
		}
		twoAbove, above, row = above, row, twoAbove
	}
	return above[len(b)]
}
