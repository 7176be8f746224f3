package tokenizer

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/base/text"
)

// tiktokenFileName is Kimi's vocabulary. Its split pattern is in Python code, which is not read.
const tiktokenFileName = "tiktoken.model"

// newRankedFile describes a tokenizer in tiktoken's manner, whose vocabulary is still to be added. It
// has no list of merges: any two tokens merge that spell a third, the one with the lowest id first.
func newRankedFile(pattern string) *tokenizerFile {
	return &tokenizerFile{
		PreTokenizer: &component{Type: "Sequence", PreTokenizers: []*component{
			{Type: "Split", Pattern: patternFile{Regex: pattern}, Behavior: "Isolated"},
			{Type: "ByteLevel", AddPrefixSpace: new(false), UseRegex: new(false)},
		}},
		Model: modelFile{Type: "BPE", Merges: new(mergesFile), ranked: true, modelOptions: modelOptions{IgnoreMerges: true}},
	}
}

func (v *vocabularyFile) addBytes(token []byte, id uint32) {
	for _, b := range token {
		v.tokens.text = utf8.AppendRune(v.tokens.text, byteLevelRunes[b])
	}
	v.tokens.end()
	v.ids = append(v.ids, id)
}

func (m *model) deriveMerges() error {
	type merge struct{ left, right, result uint32 }
	var merges []merge
	v, highest := m.vocabulary, uint32(0)
	for i, id := range v.ids {
		token := v.tokens.at(i)
		for cut := 1; cut < len(token); cut++ {
			if !utf8.RuneStart(token[cut]) {
				continue
			}
			if left, ok := v.id(token[:cut]); ok {
				if right, ok := v.id(token[cut:]); ok {
					merges, highest = append(merges, merge{left, right, id}), max(highest, id)
				}
			}
		}
		if len(merges) > noRank {
			return fmt.Errorf("its tokens imply more than %d merges, the most supported", noRank)
		}
	}
	m.mergeTable = mergeTable{pairs: newPairTable(len(merges)), results: make([]uint32, highest+1)}
	for _, merge := range merges {
		m.pairs.set(merge.left, merge.right, merge.result)
		m.results[merge.result] = merge.result
	}
	return nil
}

// maxRankedTokenBytes bounds the work of deriveMerges, which is quadratic in a token's length.
const maxRankedTokenBytes = 1024

// readTiktoken reads lines of a token in base64 and its id. The special tokens follow those ids.
func readTiktoken(path string, c *config) (*tokenizerFile, error) {
	if c.DeclaredClass != kimiClass {
		return nil, fmt.Errorf("%s: only Kimi's is supported, whose tokenizer_config.json has the class %s", path, kimiClass)
	}
	source, err := open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	file, lines := newRankedFile(kimiPattern), bufio.NewScanner(text.NewReader(source))
	vocabulary := &file.Model.Vocabulary
	for number := 1; lines.Scan(); number++ {
		encoded, rank, _ := strings.Cut(strings.TrimSpace(lines.Text()), " ")
		token, tokenErr := base64.StdEncoding.DecodeString(encoded)
		id, idErr := strconv.ParseUint(rank, 10, idBits)
		switch {
		case encoded == "":
		case strings.HasPrefix(lines.Text(), lfsPointer):
			return nil, lfsError(path)
		case errors.Join(tokenErr, idErr) != nil || len(token) > maxRankedTokenBytes:
			return nil, fmt.Errorf("%s: line %d is not a token of up to %d bytes in base64, and its id", path, number, maxRankedTokenBytes)
		default:
			vocabulary.addBytes(token, uint32(id))
		}
	}
	if lines.Err() != nil {
		return nil, fmt.Errorf("%s: %w", path, lines.Err())
	}
	const reservedTokens = 256
	for id := len(vocabulary.ids); id < len(vocabulary.ids)+reservedTokens; id++ {
		content := c.AddedTokens[id].Content
		if content == "" {
			content = fmt.Sprintf("<|reserved_token_%d|>", id)
		}
		file.AddedTokens = append(file.AddedTokens, addedToken{Content: content})
	}
	return file, nil
}
