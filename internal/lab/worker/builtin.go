package worker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
)

const (
	turnStart = "<|im_start|>"
	turnEnd   = "<|im_end|>"

	chatTemplate = "{% for message in messages %}" +
		turnStart + "{{ message['role'] }}\n{{ message['content'] }}" + turnEnd + "\n" +
		"{% endfor %}" +
		"{% if add_generation_prompt %}" + turnStart + "assistant\n{% endif %}"
)

// writeBuiltinTokenizer writes a byte-level BPE tokenizer in Hugging Face's
// format. Each word of the lexicon is one token, after a space or capitalized;
// other text takes up to a token a byte.
func writeBuiltinTokenizer(dir string) error {
	vocabulary, merges := buildMerges()
	var added []object
	for i, content := range []string{turnStart, turnEnd} {
		added = append(added, object{
			"id": len(vocabulary) + i, "content": content, "special": true,
			"single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
		})
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	files := map[string]object{
		"tokenizer.json": {
			"version": "1.0", "added_tokens": added, "pre_tokenizer": byteLevel, "decoder": byteLevel,
			"model": object{"type": "BPE", "vocab": vocabulary, "merges": merges},
		},
		"tokenizer_config.json": {
			"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": turnEnd, "chat_template": chatTemplate,
		},
	}
	for name, content := range files {
		encoded, err := json.Marshal(content)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), encoded, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// buildMerges grows each word from the left, a letter at a time. A merge that
// starts with a space or a capital can apply only at the start of a word, so
// no word spoils another. The roles' merges could, and so they rank last.
func buildMerges() (vocabulary map[string]int, merges []string) {
	symbols := byteSymbols()
	vocabulary = map[string]int{}
	for id, symbol := range symbols {
		vocabulary[symbol] = id
	}
	add := func(word string) {
		grown := symbols[word[0]]
		for _, letter := range []byte(word[1:]) {
			merge := grown + " " + symbols[letter]
			grown += symbols[letter]
			if _, known := vocabulary[grown]; !known {
				vocabulary[grown] = len(vocabulary)
				merges = append(merges, merge)
			}
		}
	}
	for _, word := range lexicon.Words {
		add(" " + word)
		add(capitalized(word))
	}
	for _, role := range []string{"system", "user", "assistant"} {
		add(role)
	}
	return vocabulary, merges
}

// byteSymbols is how byte-level tokenizers spell each byte: as itself if it
// is visible, else as the next free character from U+0100 on.
func byteSymbols() (symbols [256]string) {
	next := rune(0x100)
	for b := range rune(256) {
		if b > ' ' && b < 0x7f || b > 0xa0 && b != 0xad {
			symbols[b] = string(b)
		} else {
			symbols[b] = string(next)
			next++
		}
	}
	return symbols
}

func capitalized(word string) string { return strings.ToUpper(word[:1]) + word[1:] }
