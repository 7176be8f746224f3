package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// build assembles the pipeline from its last step to its first.
func build(file *tokenizerFile, config *config, cacheBytes int64) (*Tokenizer, error) {
	normalizers, splitters := flatten(file.Normalizer), flatten(file.PreTokenizer)
	splitters = dropRedundantSplit(normalizers, splitters)

	m, err := newModel(&file.Model, endsWithByteLevel(splitters))
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{model: m, sortsTools: config.DeclaredClass == kimiClass, special: config.namedTokens(), rewriteBytesPerByte: rewriteBytesPerByte}
	if slices.ContainsFunc(normalizers, func(c *component) bool { return c.Type == "NFKC" || c.Type == "NFKD" }) {
		t.rewriteBytesPerByte = compatibilityBytesPerByte
	}
	t.pipeline, err = newPreTokenizer(splitters, m)
	if err != nil {
		return nil, err
	}
	normalizer, err := newNormalizer(normalizers)
	if err != nil {
		return nil, err
	}

	tokens := numberAddedTokens(file.AddedTokens, m.vocabulary)
	t.added = make(map[string]uint32, len(tokens))
	for _, token := range tokens {
		t.added[token.Content] = token.ID
	}
	if config.SplitSpecialTokens {
		for i := range tokens {
			tokens[i].ignored = tokens[i].Special
		}
	}
	raw, normalized := partitionAddedTokens(tokens, normalizer)
	markers, blanks := separateBlanks(raw)

	// The cache goes as early as it can while its segments stay long, so that a
	// hit skips the most work.
	var cachedTokens []addedToken
	t.plain = withNormalizer(normalizer, t.pipeline)
	cacheLast := len(normalizer) == 0 && len(blanks) == 0
	if !cacheLast {
		cachedTokens = slices.Concat(blanks, normalized)
		t.pipeline = withAddedTokens(blanks, withNormalizer(normalizer, withAddedTokens(normalized, t.pipeline)))
	}
	if cacheBytes > 0 {
		t.pipeline = &cacheStep{
			cache:        newSegmentCache(cacheBytes),
			canCut:       newCutRule(normalizers, splitters, cachedTokens, m),
			firstMatters: slices.ContainsFunc(splitters, func(c *component) bool { return c.PrependScheme == "first" }),
			next:         t.pipeline,
		}
	}
	if len(cachedTokens) == 0 {
		t.plain = t.pipeline
	}
	if cacheLast {
		t.pipeline = withAddedTokens(normalized, t.pipeline)
	}
	t.pipeline = withAddedTokens(markers, t.pipeline)

	if t.tekken = file.tekken; t.tekken != nil {
		for id, name := range t.tekken.controls {
			t.added[name] = uint32(id)
		}
		t.prefix = []uint32{t.added["<s>"]}
		return t, nil
	}
	if bos, decided := config.bosRule(); decided {
		if id, ok := t.TokenID(t.special["bos_token"]); ok && bos {
			t.prefix = []uint32{id}
		}
		return t, nil
	}
	for _, processor := range flatten(file.PostProcessor) {
		prefix, suffix, err := surroundingTokens(processor)
		if err != nil {
			return nil, err
		}
		t.prefix, t.suffix = append(prefix, t.prefix...), append(t.suffix, suffix...)
	}
	return t, nil
}

// flatten lists the components of nested sequences.
func flatten(c *component) []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var all []*component
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors) {
		all = append(all, flatten(child)...)
	}
	return all
}

func endsWithByteLevel(splitters []*component) bool {
	return len(splitters) > 0 && splitters[len(splitters)-1].Type == "ByteLevel"
}

// dropRedundantSplit drops Gemma's split at spaces: its normalizer has replaced them all.
func dropRedundantSplit(normalizers, splitters []*component) []*component {
	if len(normalizers) == 0 || len(splitters) == 0 || !replacesSpaces(normalizers[len(normalizers)-1]) {
		return splitters
	}
	if c := splitters[0]; c.Type == "Split" && c.Pattern.String == " " && !c.Invert {
		return splitters[1:]
	}
	return splitters
}

func replacesSpaces(c *component) bool {
	return c.Type == "Replace" && c.Pattern.String == " " && c.Content == string(spaceMark)
}

// surroundingTokens returns the ids that a post-processor puts around one text.
func surroundingTokens(c *component) (prefix, suffix []uint32, err error) {
	switch c.Type {
	case "ByteLevel": // changes only offsets
		return nil, nil, nil
	case "RobertaProcessing", "BertProcessing":
		cls, clsOK := c.Cls[1].(float64)
		sep, sepOK := c.Sep[1].(float64)
		if !clsOK || !sepOK {
			return nil, nil, fmt.Errorf("post-processor %s lacks the ids of cls and sep", c.Type)
		}
		return []uint32{uint32(cls)}, []uint32{uint32(sep)}, nil
	case "TemplateProcessing":
		side, texts := &prefix, 0
		for _, item := range c.Single {
			if item.SpecialToken == nil {
				side = &suffix
				texts++
				continue
			}
			token, ok := c.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return nil, nil, fmt.Errorf("the post-processor's template uses %q but gives no id for it", item.SpecialToken.ID)
			}
			*side = append(*side, token.IDs...)
		}
		if texts != 1 {
			return nil, nil, errors.New("the post-processor's template must hold the text exactly once")
		}
		return prefix, suffix, nil
	}
	return nil, nil, unsupported("post-processor", c.Type)
}

func unsupported(kind, name string) error {
	return fmt.Errorf("%s %q is not supported; docs/internals/tokenizer.md lists what is", kind, name)
}
