package tokenizer

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

const (
	tokenizerFileName = "tokenizer.json"

	// maxFileBytes is about eight times the size of Gemma 3's tokenizer.json.
	maxFileBytes = 256 << 20
)

// tokenizerFile is the part of tokenizer.json that decides ids.
type tokenizerFile struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	PostProcessor *component   `json:"post_processor"`
	Model         modelFile    `json:"model"`

	path   string
	tekken *Tekken
}

type modelFile struct {
	modelOptions
	Type       string         `json:"type"`
	Vocabulary vocabularyFile `json:"vocab"`
	Merges     *mergesFile    `json:"merges"`

	ranked bool // see newRankedFile
}

type modelOptions struct {
	Dropout       float64 `json:"dropout"`
	Unknown       string  `json:"unk_token"`
	FuseUnknown   bool    `json:"fuse_unk"`
	ByteFallback  bool    `json:"byte_fallback"`
	IgnoreMerges  bool    `json:"ignore_merges"`
	SubwordPrefix string  `json:"continuing_subword_prefix"`
	WordSuffix    string  `json:"end_of_word_suffix"`
}

// component is a normalizer, pre-tokenizer or post-processor. Type says which
// of the other fields apply.
type component struct {
	Type string `json:"type"`

	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`

	Pattern    patternFile `json:"pattern"`
	Content    string      `json:"content"`
	Prepend    string      `json:"prepend"`
	StripLeft  bool        `json:"strip_left"`
	StripRight bool        `json:"strip_right"`

	Behavior         string `json:"behavior"`
	Invert           bool   `json:"invert"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	Replacement      string `json:"replacement"`
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool  `json:"split"`
	IndividualDigits bool   `json:"individual_digits"`
	Delimiter        string `json:"delimiter"`

	Single []struct {
		SpecialToken *struct {
			ID string `json:"id"`
		}
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []uint32 `json:"ids"`
	} `json:"special_tokens"`
	Cls [2]any `json:"cls"`
	Sep [2]any `json:"sep"`
}

// patternFile has one of its fields set.
type patternFile struct{ String, Regex string }

// orTrue reads a flag that is on unless the file turns it off.
func orTrue(flag *bool) bool { return flag == nil || *flag }

// stringList holds many short strings without a pointer to each, which the
// garbage collector would visit on every cycle.
type stringList struct {
	text []byte
	ends []uint32
}

func (l *stringList) len() int { return len(l.ends) }

func (l *stringList) at(i int) []byte {
	if i == 0 {
		return l.text[:l.ends[0]]
	}
	return l.text[l.ends[i-1]:l.ends[i]]
}

// end closes the string that was appended to text.
func (l *stringList) end() { l.ends = append(l.ends, uint32(len(l.text))) }

// read appends the decoder's next value, a string.
func (l *stringList) read(dec *jsontext.Decoder) error {
	quoted, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if quoted.Kind() != '"' {
		return errors.New("a token must be a string")
	}
	l.text, err = jsontext.AppendUnquote(l.text, quoted)
	if err != nil {
		return err
	}
	l.end()
	return nil
}

type vocabularyFile struct {
	tokens stringList
	ids    []uint32
	scored bool // the file has a list of tokens and scores instead, as Unigram does
}

// UnmarshalJSONFrom reads a BPE vocabulary and skips any other kind, so that
// the model's type can be named in the error.
func (v *vocabularyFile) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind != '{' {
		v.scored = kind == '['
		return dec.SkipValue()
	}
	return readMembers(dec, '}', func() error {
		if err := v.tokens.read(dec); err != nil {
			return err
		}
		var id uint32
		err := json.UnmarshalDecode(dec, &id)
		v.ids = append(v.ids, id)
		return err
	})
}

// mergesFile holds the left and the right token of each merge in turn.
type mergesFile struct{ stringList }

// UnmarshalJSONFrom reads merges spelled "a b" or ["a", "b"].
func (m *mergesFile) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return errors.New("merges must be a list")
	}
	return readMembers(dec, ']', func() error { return m.readMerge(dec) })
}

func (m *mergesFile) readMerge(dec *jsontext.Decoder) error {
	before, isPair := m.len(), dec.PeekKind() == '['
	var err error
	if isPair {
		err = readMembers(dec, ']', func() error { return m.read(dec) })
	} else {
		err = m.read(dec)
	}
	if err != nil {
		return err
	}
	if !isPair {
		// Replace the line that was just read with its tokens.
		line := string(m.at(before))
		m.text, m.ends = m.text[:len(m.text)-len(line)], m.ends[:before]
		if strings.HasPrefix(line, "#version") {
			return nil
		}
		for token := range strings.SplitSeq(line, " ") {
			m.text = append(m.text, token...)
			m.end()
		}
	}
	if m.len() != before+2 {
		return errors.New("a merge must name two tokens")
	}
	return nil
}

// readMembers calls member until the object or array that comes next is closed.
func readMembers(dec *jsontext.Decoder, closing jsontext.Kind, member func() error) error {
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	for dec.PeekKind() != closing {
		if err := member(); err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}

// readFolder returns the tokenizer that a worker makes of the files in dir.
func readFolder(dir string, unrepaired bool) (file *tokenizerFile, c *config, err error) {
	if c, err = readConfig(dir, unrepaired); err != nil {
		return nil, nil, err
	}
	has := func(name string) bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil }
	path := filepath.Join(dir, tokenizerFileName)
	switch {
	case has(tiktokenFileName) && (c.DeclaredClass == kimiClass || !has(tokenizerFileName)):
		path = filepath.Join(dir, tiktokenFileName)
		file, err = readTiktoken(path, c)
	case has(tekkenFileName) && (slices.Contains(tekkenModelTypes, c.modelType) || !has(tokenizerFileName)):
		path = filepath.Join(dir, tekkenFileName)
		file, err = readTekken(path)
	default:
		if file, err = readTokenizerFile(path); err == nil {
			c.applyTo(file)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	file.path = path
	return file, c, nil
}

func readTokenizerFile(path string) (*tokenizerFile, error) {
	source, err := open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name a folder that holds it (transformers' save_pretrained writes one)", err)
	} else if err != nil {
		return nil, err
	}
	defer source.Close()
	file := new(tokenizerFile)
	return file, decode(path, text.NewReader(source), file)
}

// stringOrNonNumber finds the Infinity and NaN that Python writes into JSON.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// readOptional decodes a file that Python wrote into each target, if it exists.
func readOptional(path string, targets ...any) error {
	source, err := open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	data, err := io.ReadAll(text.NewReader(source))
	if err != nil {
		return err
	}
	if bytes.Contains(data, []byte("Infinity")) || bytes.Contains(data, []byte("NaN")) {
		data = stringOrNonNumber.ReplaceAllFunc(data, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return []byte("null")
		})
	}
	for _, target := range targets {
		if err := decode(path, bytes.NewReader(data), target); err != nil {
			return err
		}
	}
	return nil
}

func open(path string) (*os.File, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxFileBytes:
		return nil, fmt.Errorf("%s is over %d MiB, too large for a tokenizer file", path, maxFileBytes>>20)
	}
	return os.Open(path)
}

const lfsPointer = "version https://git-lfs"

func lfsError(path string) error {
	return fmt.Errorf("%s is a Git LFS pointer; run git lfs pull in its folder", path)
}

// decode streams its source, since a tokenizer.json is larger than the tables made from it.
func decode(path string, source io.Reader, target any) error {
	buffered := bufio.NewReaderSize(source, 64<<10)
	if start, _ := buffered.Peek(len(lfsPointer)); string(start) == lfsPointer {
		return lfsError(path)
	}
	err := json.UnmarshalRead(buffered, target, jsontext.AllowDuplicateNames(true))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s is cut short; download it again", path)
	}
	return fmt.Errorf("%s is not a valid tokenizer file: %w", path, err)
}
