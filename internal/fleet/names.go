package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/prompt"
)

func (c *Catalog) listNames() prompt.Names {
	names := make(prompt.Names, len(c.byName)+len(c.aliases))
	for name := range c.byName {
		names[name] = ""
	}
	for name := range c.adapters {
		if !slices.ContainsFunc(c.Models, func(model Model) bool { return model.Name == name }) {
			names[name] = name
		}
	}
	adapters := make(prompt.Names, len(c.aliases))
	for alias, target := range c.aliases {
		adapters[alias] = names[target]
	}
	maps.Copy(names, adapters)
	if c.Split.Alias != "" {
		names[c.Split.Alias] = ""
	}
	return names
}

// Skim reads what relaying needs of a body, under the fleet's names.
func (c *Catalog) Skim(route prompt.Route, body []byte) prompt.Request {
	return c.names.Skim(route, body)
}

// Knows reports whether a worker lists this whole name, or is sent its own in place of it.
func (c *Catalog) Knows(name string) bool {
	_, known := c.names[name]
	return known
}

// NeedsMembers reports whether a worker would answer this adapter's name from the base model, unless it is told more.
func (c *Catalog) NeedsMembers(adapter string) bool { return c.adapters[adapter] }

// NameOn returns the worker's own name for what a request calls by one of the router's: an
// alias, a split's, or a model_id. It returns "" if the request's name is to be left as it is.
func (c *Catalog) NameOn(worker *dispatch.Worker, info *engine.Info, name string) string {
	if len(info.Models) == 0 || name == info.Models[0] && c.aliases[name] == "" {
		return ""
	}
	base, _ := c.names.Split(name)
	adapter, ours := c.names[base]
	if !ours || !strings.HasPrefix(name, base) {
		return ""
	}
	served := cmp.Or(c.aliases[base], base)
	at, isModel := c.byName[served]
	if adapter == "" && !slices.Contains(info.Models, served) && (isModel && c.Models[at].Workers == worker.Model || c.isSplitAlias(name)) {
		served = info.Models[0]
	}
	if served == base {
		return ""
	}
	return served + name[len(base):]
}
