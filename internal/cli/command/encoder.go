package command

import (
	"context"
	"fmt"

	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/hub"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// LoadEncoder loads what --tokenizer-path names.
func LoadEncoder(ctx context.Context, tokenizerPath string, rendering prompt.Rendering) (*prompt.Encoder, error) {
	dir, err := hub.Find(ctx, tokenizerPath, hub.Options{})
	if err != nil {
		return nil, fmt.Errorf("--tokenizer-path: %w", err)
	}
	tok, err := tokenizer.Load(dir, tokenizer.Options{Unrepaired: rendering.Traits.VLLM})
	if err != nil {
		return nil, fmt.Errorf("--tokenizer-path: %w", err)
	}
	encoder, err := prompt.NewEncoder(tok, dir, rendering)
	if err != nil {
		return nil, err
	}
	// A tokenizer without a template still serves raw prompts, but one that was asked for must work.
	if rendering.ChatTemplate != "" && encoder.ChatError() != nil {
		return nil, encoder.ChatError()
	}
	return encoder, nil
}
