package fleet

import (
	"maps"
	"slices"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/split"
)

// A Catalog is the fleet's models at one moment. It never changes.
type Catalog struct {
	// Models is never empty.
	Models []Model
	// Strict says that a request must name a model that is served, unless there is a StandIn to take it.
	Strict  bool
	StandIn *Model
	// Split is never nil, and is the same pointer for as long as it is in force.
	Split *split.Split

	// joined has the positions of the models that have a worker which has answered.
	joined []int
	// byName has the positions of the models, by every name that their workers list.
	byName  map[string]int
	byURL   map[string]*dispatch.Worker
	groupOf map[*dispatch.Server]string
	aliases map[string]string
	// adapters says of each whether a worker that lists it needs more than its name as the model's.
	adapters map[string]bool
	names    prompt.Names
	infos    map[*dispatch.Server]*engine.Info
	departed []string
	// startup is nil until a worker has answered. From then on all catalogs share it.
	startup *startup
}

// Model is a model's workers, or one group of them, and how its prompts are read.
type Model struct {
	// Name is empty while no worker has given one.
	Name     string
	Workers  *dispatch.Model
	Reader   *prompt.Reader
	Encoding *encoding.Loader
	// Regular has the workers in that role in the order of GET /workers, which
	// unlike the dispatcher's does not depend on which answered first.
	Regular []*dispatch.Worker
	// PairsUnable is what any of its prefill and decode workers cannot do.
	PairsUnable engine.Abilities

	// Group is set if these workers are a group of the split. Label then selects them, unless they are the whole model.
	Group string
	Label dispatch.Label
	// Groups has those of the split's label in which a whole model has workers.
	Groups []Model
}

// Part names these workers to the dispatcher.
func (m *Model) Part() dispatch.Part { return dispatch.Part{Model: m.Workers, Label: m.Label} }

func (m *Model) anyEncoding(is func(*encoding.Loader) bool) bool {
	return is(m.Encoding) || slices.ContainsFunc(m.Groups, func(group Model) bool { return is(group.Encoding) })
}

// Catalog returns the models as they are now.
func (f *Fleet) Catalog() *Catalog { return f.catalog.Load() }

func (f *Fleet) publish() {
	c := &Catalog{
		byName: make(map[string]int), byURL: make(map[string]*dispatch.Worker), adapters: make(map[string]bool),
		aliases: f.settings.Load().Aliases, departed: slices.Clone(f.departed), Split: f.split, groupOf: make(map[*dispatch.Server]string),
		infos: make(map[*dispatch.Server]*engine.Info),
	}
	for i, model := range f.models {
		r := model.usualReading()
		c.Models = append(c.Models, Model{Name: model.name, Workers: model.workers, Reader: r.reader, Encoding: r.encoding})
		if model.name != "" {
			c.byName[model.name] = i
		}
	}
	for _, m := range f.members {
		if !m.removed {
			c.add(m, slices.Index(f.models, m.model))
		}
	}
	for _, m := range f.members {
		if !m.removed {
			c.addGroup(m, &c.Models[slices.Index(f.models, m.model)])
		}
	}
	c.names = c.listNames()
	for _, model := range f.models {
		for _, r := range model.readings {
			r.reader.SetNames(c.names)
		}
	}
	c.Strict, c.StandIn = f.options.StrictModels || len(c.joined) > 1, f.findStandIn(f.catalog.Load(), c)
	c.inheritStartup(f.catalog.Load())
	f.warnOfChanges(f.catalog.Swap(c), c)
}

func (c *Catalog) add(m *member, at int) {
	for _, worker := range m.workers {
		c.byURL[worker.URL] = worker
	}
	if m.spec.Load().Role == record.Regular {
		c.Models[at].Regular = append(c.Models[at].Regular, m.workers...)
	}
	if m.state.Info == nil {
		return
	}
	if !slices.Contains(c.joined, at) {
		c.joined = append(c.joined, at)
	}
	for _, name := range m.state.Info.Adapters {
		c.adapters[name] = c.adapters[name] || m.server.Engine.AdapterMembers(name) != nil
	}
	c.infos[m.server.Server] = m.state.Info
	if m.spec.Load().Role != record.Regular {
		c.Models[at].PairsUnable |= m.state.Info.Unable
	}
	names := m.state.Info.Models
	if m.spec.Load().Model != "" {
		names = names[min(1, len(names)):]
	}
	for _, name := range names {
		if _, taken := c.byName[name]; !taken {
			c.byName[name] = at
		}
	}
}

func (f *Fleet) warnOfChanges(earlier, c *Catalog) {
	logger := f.options.Logger
	if earlier == nil {
		return
	}
	switch {
	case c.StandIn != nil && earlier.StandIn == nil:
		logger.Warn("workers now serve different models; the first still takes requests for unknown names, but would not after a restart, so give those a --model-alias",
			"model", c.StandIn.Name)
	case len(c.joined) > 1 && c.StandIn == nil && (len(earlier.joined) <= 1 || earlier.StandIn != nil):
		logger.Warn("workers serve different models, so a request must now name its model",
			"model", c.Models[c.joined[0]].Name, "other_model", c.Models[c.joined[1]].Name)
	}
	if len(c.joined) > 1 && len(earlier.joined) <= 1 {
		if override := f.options.Tokenizer; override.Path != "" || override.ChatTemplate != "" {
			logger.Warn("--tokenizer-path and --chat-template apply to every model; leave them out to give each its own")
		}
	}
	if len(c.joined) == 0 || len(c.joined) == len(earlier.joined) && maps.Equal(c.aliases, earlier.aliases) {
		return
	}
	for alias, target := range c.aliases {
		if _, served := c.byName[target]; !served {
			logger.Warn("an alias names no model that is served yet", "alias", alias, "model", target)
		}
	}
}

// Find returns the one model for a request's name and adapter, or those of an alias that is split, or none.
func (c *Catalog) Find(name, adapter string) []Model {
	if c.isSplitAlias(name) {
		if models := c.aliasModels(); len(models) > 0 {
			return models
		}
	}
	return c.find(name, adapter)
}

func (c *Catalog) find(name, adapter string) []Model {
	if len(c.Models) == 1 && (!c.Strict && len(c.departed) == 0 || name == "") {
		return c.Models
	}
	for _, candidate := range c.readings(name, adapter) {
		if at, ok := c.byName[candidate]; ok {
			return c.Models[at : at+1]
		}
	}
	if c.StandIn != nil && !c.hasDeparted(name) {
		return []Model{*c.StandIn}
	}
	// The model that remains must not answer for one that has lost its workers.
	if c.Strict && (name != "" || len(c.joined) > 1) || len(c.joined) > 0 && c.hasDeparted(name) {
		return nil
	}
	// The others have been asked for by name, and none of their workers has answered.
	at := 0
	if len(c.joined) > 0 {
		at = c.joined[0]
	}
	return c.Models[at : at+1]
}

// readings returns the whole name and the part before an adapter, with aliases resolved.
func (c *Catalog) readings(name, adapter string) [2]string {
	base, _ := c.names.Split(name)
	if name == "" {
		base = adapter
	}
	readings := [2]string{name, base}
	for i, reading := range readings {
		if served, ok := c.aliases[reading]; ok {
			readings[i] = served
		}
	}
	return readings
}

// MayReturn reports whether a model that was not found is worth asking for
// again: it has been served, or no worker has yet named any.
func (c *Catalog) MayReturn(name string) bool {
	return len(c.byName) == 0 || c.hasDeparted(name) || c.isSplitAlias(name)
}

func (c *Catalog) hasDeparted(name string) bool {
	readings := c.readings(name, "")
	return slices.Contains(c.departed, readings[0]) || slices.Contains(c.departed, readings[1]) ||
		c.spellsSplitAlias(name) && slices.ContainsFunc(c.departed, c.Split.Has)
}

// Suits reports whether a worker has said that it can meet these needs.
func (c *Catalog) Suits(worker *dispatch.Worker, needs *engine.Needs) bool {
	info := c.infos[worker.Server]
	return info != nil && info.Lacks(needs) == 0
}

// Worker returns the worker that has this URL and rank now, or nil.
func (c *Catalog) Worker(url string) *dispatch.Worker { return c.byURL[url] }

// Names lists the models, their adapters and their aliases, sorted.
func (c *Catalog) Names() []string {
	names := slices.Collect(maps.Keys(c.byName))
	for alias, served := range c.aliases {
		if _, ok := c.byName[served]; ok {
			names = append(names, alias)
		}
	}
	if c.Split.Alias != "" && len(c.aliasModels()) > 0 {
		names = append(names, c.Split.Alias)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
