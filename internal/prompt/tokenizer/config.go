package tokenizer

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// standardTokens are named in the order in which transformers adds them.
var standardTokens = []string{
	"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
}

const unnamedTokensKey = "additional_special_tokens"

// config is what the files beside tokenizer.json change about it.
type config struct {
	DeclaredClass      string             `json:"tokenizer_class"`
	AddBOS             *bool              `json:"add_bos_token"`
	AddPrefixSpace     *bool              `json:"add_prefix_space"`
	Legacy             bool               `json:"legacy"`
	SplitSpecialTokens bool               `json:"split_special_tokens"`
	AddedTokens        map[int]addedToken `json:"added_tokens_decoder"`

	unrepaired bool
	modelType  string
	class      class
	named      map[string]addedToken
	unnamed    []addedToken
}

func readConfig(dir string, unrepaired bool) (*config, error) {
	c := &config{unrepaired: unrepaired, named: map[string]addedToken{}}
	fields := map[string]jsontext.Value{}
	if err := readOptional(filepath.Join(dir, "tokenizer_config.json"), c, &fields); err != nil {
		return nil, err
	}
	// The older file counts only when the config does not list the added tokens.
	if c.AddedTokens == nil {
		var older map[string]jsontext.Value
		if err := readOptional(filepath.Join(dir, "special_tokens_map.json"), &older); err != nil {
			return nil, err
		}
		if fields[unnamedTokensKey].Kind() == '[' {
			delete(older, unnamedTokensKey)
		}
		maps.Copy(fields, older)
	}
	var model struct {
		Type           string `json:"model_type"`
		TokenizerClass string `json:"tokenizer_class"`
	}
	if err := readOptional(filepath.Join(dir, "config.json"), &model); err != nil {
		return nil, err
	}
	c.modelType, c.class = model.Type, chooseClass(cmp.Or(c.DeclaredClass, model.TokenizerClass), model.Type)
	if unrepaired && slices.Contains(typesWithoutClass, model.Type) {
		c.class = class{}
	}

	for name, content := range c.class.tokens {
		c.named[name] = addedToken{Content: content, Special: true}
	}
	c.readNamedTokens(fields)
	for _, key := range []string{"extra_special_tokens", unnamedTokensKey} {
		var byName map[string]jsontext.Value
		var list []jsontext.Value
		if json.Unmarshal(fields[key], &byName) == nil {
			c.readNamedTokens(byName)
		} else if json.Unmarshal(fields[key], &list) == nil && len(c.unnamed) == 0 {
			for _, value := range list {
				if token, ok := readSpecialToken(value); ok {
					c.unnamed = append(c.unnamed, token)
				}
			}
		}
	}
	return c, nil
}

func (c *config) readNamedTokens(fields map[string]jsontext.Value) {
	for name, value := range fields {
		if !strings.HasSuffix(name, "_token") {
			continue
		}
		if token, ok := readSpecialToken(value); ok {
			c.named[name] = token
		} else {
			delete(c.named, name) // null removes the class's default
		}
	}
}

// readSpecialToken reads a token spelled as its text or as an object.
func readSpecialToken(value jsontext.Value) (addedToken, bool) {
	var token addedToken
	var target any = &token
	if value.Kind() == '"' {
		target = &token.Content
	}
	err := json.Unmarshal(value, target)
	token.Special = true
	return token, err == nil && token.Content != ""
}

func (c *config) namedTokens() map[string]string {
	tokens := make(map[string]string, len(c.named))
	for name, token := range c.named {
		tokens[name] = token.Content
	}
	return tokens
}

// applyTo changes file into the tokenizer that a worker runs.
func (c *config) applyTo(file *tokenizerFile) {
	// transformers knows that Llama's class does not fit a byte-level file.
	misfits := c.unrepaired && endsWithByteLevel(flatten(file.PreTokenizer)) && c.class.rebuild != nil && c.class.rebuild(c).preTokenizer.Type == "Metaspace"
	if c.class.rebuild != nil && !misfits {
		rebuilt := c.class.rebuild(c)
		file.Model.modelOptions = rebuilt.model
		// SGLang puts the file's own back if the class splits in another way.
		if c.unrepaired || file.PreTokenizer == nil || file.PreTokenizer.Type == rebuilt.preTokenizer.Type {
			file.Normalizer, file.PreTokenizer = rebuilt.normalizer, rebuilt.preTokenizer
		}
		if c.AddedTokens != nil {
			file.AddedTokens = nil
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.AddedTokens)) {
		file.AddedTokens = append(file.AddedTokens, c.AddedTokens[id])
	}

	listed := map[string]bool{}
	for _, token := range file.AddedTokens {
		listed[token.Content] = true
	}
	var special []addedToken
	for _, name := range slices.Concat(standardTokens, slices.Sorted(maps.Keys(c.named))) {
		special = append(special, c.named[name])
	}
	for _, token := range append(special, c.unnamed...) {
		if c.class.dropsTokenOptions {
			file.AddedTokens = append(file.AddedTokens, addedToken{Content: token.Content, Special: true})
		} else if !listed[token.Content] {
			listed[token.Content] = true
			file.AddedTokens = append(file.AddedTokens, token)
		}
	}
}

// bosRule reports whether raw text starts with the BOS token. Where decided is
// false, the file's post-processor is in charge instead.
func (c *config) bosRule() (bos, decided bool) {
	// SGLang restores add_bos_token, which transformers 5 drops, for the
	// classes that obeyed it before.
	if c.unrepaired {
		return false, c.class.dropsPostProcessor
	}
	switch c.DeclaredClass {
	case "CodeLlamaTokenizer", "CodeLlamaTokenizerFast":
		return orTrue(c.AddBOS), true
	case "LlamaTokenizer", "LlamaTokenizerFast", "GemmaTokenizer", "GemmaTokenizerFast", "CohereTokenizerFast":
		if orTrue(c.AddBOS) {
			return true, true
		}
	}
	return false, c.class.dropsPostProcessor
}
