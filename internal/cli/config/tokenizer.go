package config

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

func (s *settings) declareTokenizer() {
	fs, o := s.flags, &s.router
	fs.Group("Tokenizer")
	fs.String(&o.TokenizerPath, "tokenizer-path", "A folder with the tokenizer's files, or a Hugging Face model name").
		Placeholder("PATH").DefaultText("the workers'")
	fs.String(&s.modelPath, "model-path", "Stands for --tokenizer-path, if that is not given and this has a tokenizer").Placeholder("PATH")
	fs.String(&o.ChatTemplate, "chat-template", "A Jinja file; give the one that the workers use").Placeholder("FILE").DefaultText("the workers'")
	fs.Int64(&o.TokenizerCacheBytes, "max-tokenizer-cache-bytes", "Size of the cache of tokenized turns").
		Range(1, maxBytes).Placeholder("BYTES").Secondary()
	fs.Bool(&o.DropBillingLine, "drop-billing-line", "Remove Claude Code's billing line from system prompts; it changes, so nothing after it is cached").Secondary()
}

// resolveTokenizer catches a wrong path. router.New then parses the template and
// loads a local tokenizer, and fails if it cannot. Only a hub's model name loads
// later, in the background, where a failure means routing on bytes.
func (s *settings) resolveTokenizer(c *Config) (err error) {
	o := &c.Router
	if o.ChatTemplate != "" {
		if err := checkFile(o.ChatTemplate); err != nil {
			return s.flags.FileError("chat-template", o.ChatTemplate, err, "the path of a Jinja file")
		}
	}
	switch {
	case o.TokenizerPath != "":
		o.TokenizerPath, err = s.findTokenizer("tokenizer-path", o.TokenizerPath)
	case s.modelPath != "":
		// Over HTTP sglang_router needs no tokenizer, so a path that exists only on the workers never stopped it.
		path, unusable := s.findTokenizer("model-path", s.modelPath)
		o.TokenizerPath = path
		if unusable != nil {
			c.Warnings = append(c.Warnings, unusable.Error()+"; until then it has no effect")
		}
	}
	return err
}

func (s *settings) findTokenizer(flag, path string) (string, error) {
	const want = "a folder that holds tokenizer.json, or a model name such as Qwen/Qwen3-8B"
	info, err := os.Stat(path)
	switch {
	case err != nil && isModelName(path):
		return path, nil
	case err != nil:
		return "", s.flags.FileError(flag, path, err, want)
	case !info.IsDir() && filepath.Base(path) == "tokenizer.json": // sglang_router's form
		return filepath.Abs(filepath.Dir(path))
	}
	for _, name := range []string{"tiktoken.model", "tekken.json"} { // Kimi's and Mistral's
		if checkFile(filepath.Join(path, name)) == nil {
			return path, nil
		}
	}
	file := filepath.Join(path, "tokenizer.json")
	if err := checkFile(file); err != nil {
		return "", s.flags.FileError(flag, file, err, want)
	}
	return path, nil
}

func isModelName(name string) bool {
	return consistsOf(name, "-._/") && strings.Count(name, "/") <= 1 && strings.Trim(name, "./") == name
}

// checkFile refuses what is not a plain file that this user may read.
func checkFile(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return text.ErrNotPlain
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}
