package config

import (
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/split"
)

func (s *settings) declareSplit() {
	fs, o := s.flags, &s.router.Split
	fs.Group("Split")
	fs.String(&o.Label, "split-label", "Divide sessions between the groups of workers that this label makes").Placeholder("LABEL").Secondary()
	fs.String(&o.Alias, "split-alias", "Or divide the sessions that ask for this name between models").Placeholder("NAME").Secondary()
	fs.Each(s.addSplitWeights, "split-weights", "Each group's weight, by the label's value or the model's name").Pairs("=").Placeholder("GROUP=WEIGHT").Secondary()
}

func (s *settings) addSplitWeights(text string) error {
	// A model's name may have spaces, so only a value with several = is a list.
	words := []string{text}
	if strings.Count(text, "=") > 1 {
		words = strings.Fields(text)
	}
	return (*split.Split)(&s.router.Split).AddWeights(words...)
}

func (s *settings) resolveSplit(c *Config) error {
	if err := split.Split(c.Router.Split).Check(); err != nil {
		return flags.Usagef("%s, with --split-label or --split-alias: %w", s.flags.Origin("split-weights"), err)
	}
	return nil
}
