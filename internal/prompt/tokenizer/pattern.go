package tokenizer

import "errors"

// A pattern reports each of its matches in text, in order.
type pattern func(text []byte, match func(start, end int))

func (find finder) matches(text []byte, match func(start, end int)) {
	for i := 0; i < len(text); {
		start, end := find(text, i)
		if start == len(text) {
			return
		}
		match(start, end)
		i = end
	}
}

// scanner returns a finder for the pattern, or nil if it needs a regex engine.
func (p patternFile) scanner() finder {
	if p.String != "" {
		return findLiteral([]byte(p.String))
	}
	if find := wordScanners[p.Regex]; find != nil {
		return find
	}
	return runScanners[p.Regex]
}

func (p patternFile) compile() (pattern, error) {
	if find := p.scanner(); find != nil {
		return find.matches, nil
	}
	if p.Regex == "" {
		return nil, errors.New("a Split or Replace has an empty pattern")
	}
	return compileRegex(p.Regex)
}
