package worker

import (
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

// writeBuiltinTokenizer makes each word of the lexicon one token, after a space or capitalized.
func writeBuiltinTokenizer(dir string) error {
	var words []string
	for _, word := range lexicon.Words {
		words = append(words, " "+word, capitalized(word))
	}
	// A merge that starts with a space or a capital applies only at the start of a word, so it
	// cannot split another word. The roles' merges could, and so they rank last.
	return WriteTokenizer(dir, chatTemplate, append(words, "system", "user", "assistant"), []string{turnStart, turnEnd})
}

// WriteTokenizer writes a byte-level BPE tokenizer in Hugging Face's format. Each of words and special
// is one token, and the last of special ends a turn. Other text takes up to one token a byte.
func WriteTokenizer(dir, chatTemplate string, words, special []string) error {
	vocabulary, merges := buildMerges(words)
	config := object{"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": chatTemplate}
	added := []object{}
	for i, content := range special {
		config["eos_token"] = content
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
		"tokenizer_config.json": config,
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), mustMarshal(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// buildMerges grows each word from the left, a letter at a time.
func buildMerges(words []string) (vocabulary map[string]int, merges []string) {
	symbols := byteSymbols()
	vocabulary, merges = map[string]int{}, []string{}
	for id, symbol := range symbols {
		vocabulary[symbol] = id
	}
	for _, word := range words {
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
