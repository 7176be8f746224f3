package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/record"
)

// UnknownModel is sglang_router's name for the model of a worker that gave none.
const UnknownModel = "unknown"

// A servedModel is a pool with its tokenizer. The first also holds the
// workers whose model is not known, and has no name until one is.
type servedModel struct {
	name   string
	pool   *pool.Pool
	reader *prompt.Reader
	loader *loader
	stop   func()
}

func (f *Fleet) addModel(name string) *servedModel {
	o := &f.options
	model := &servedModel{name: name, reader: prompt.NewReader()}
	if o.KeepBlocks {
		model.reader.KeepBlocks()
	}
	model.pool = pool.New(pool.Options{
		Placement: f.settings.Load().Placement, Breaker: o.Breaker,
		OnBreaker: o.Observer.ObserveBreaker, OnDrained: f.noteDrained, Logger: o.Logger,
	})
	model.loader = newLoader(o.Tokenizer, model.reader, o.Logger)
	model.stop = f.start(model.loader.run)
	f.models = append(f.models, model)
	return model
}

func (f *Fleet) modelFor(m *member) *servedModel {
	name := m.modelName()
	if at := slices.IndexFunc(f.models, func(model *servedModel) bool { return model.name == name }); at >= 0 {
		return f.models[at]
	}
	if len(f.models) == 0 || name != "" && f.models[0].name != "" {
		return f.addModel(name)
	}
	f.models[0].name = cmp.Or(f.models[0].name, name)
	return f.models[0]
}

// arrange drops the models that no worker serves, and publishes the rest.
func (f *Fleet) arrange() {
	if len(f.models) == 0 {
		f.addModel("")
	}
	served := make(map[string]bool)
	for _, m := range f.members {
		served[m.modelName()] = served[m.modelName()] || !m.removed
	}
	kept := slices.DeleteFunc(slices.Clone(f.models), func(model *servedModel) bool { return model.name == "" || !served[model.name] })
	if len(kept) == 0 {
		// Its tokenizer is likely to suit the next worker.
		kept = append(kept, f.models[0])
		kept[0].name = ""
	}
	for _, model := range f.models {
		if !slices.Contains(kept, model) {
			model.stop()
		}
	}
	f.models = kept
	for _, m := range f.members {
		if !m.removed && !slices.Contains(kept, m.model) {
			m.seat()
		}
	}
	f.publish()
}

func (f *Fleet) publish() {
	c := &Catalog{Strict: f.options.StrictModels || len(f.models) > 1, byName: make(map[string]int), aliases: f.settings.Load().Aliases}
	for i, model := range f.models {
		c.Models = append(c.Models, Model{Name: model.name, Pool: model.pool, Reader: model.reader, Tokenizer: model.loader.currentState})
		if model.name != "" {
			c.byName[model.name] = i
		}
	}
	for _, m := range f.members {
		if m.removed {
			continue
		}
		at := slices.Index(f.models, m.model)
		if m.spec.Load().Role == record.Regular {
			c.Models[at].Regular = append(c.Models[at].Regular, m.workers...)
		}
		if m.info == nil || len(m.info.Models) == 0 {
			continue
		}
		for _, adapter := range m.info.Models[1:] {
			if _, taken := c.byName[adapter]; !taken {
				c.byName[adapter] = at
			}
		}
	}
	if earlier := f.catalog.Swap(c); len(c.Models) > 1 && (earlier == nil || len(earlier.Models) == 1) {
		logger := f.options.Logger
		logger.Warn("workers serve different models, so a request must now name its model", "model", c.Models[0].Name, "other_model", c.Models[1].Name)
		if override := f.options.Tokenizer; override.Path != "" || override.ChatTemplate != "" {
			logger.Warn("--tokenizer-path and --chat-template apply to every model; leave them out to give each its own")
		}
	}
}

// Catalog returns the models as they are now.
func (f *Fleet) Catalog() *Catalog { return f.catalog.Load() }

// A Catalog is the fleet's models at one moment. It never changes.
type Catalog struct {
	// Models is never empty.
	Models []Model
	// Strict says that a request must name a model that is served.
	Strict bool

	// byName has the positions of the models, and of their adapters.
	byName  map[string]int
	aliases map[string]string
}

// Model is a pool, and how its prompts are read.
type Model struct {
	// Name is empty while no worker has given one.
	Name      string
	Pool      *pool.Pool
	Reader    *prompt.Reader
	Tokenizer func() TokenizerState
	// Regular has the workers in that role in the order of GET /workers, which
	// unlike the pool's does not depend on which answered first.
	Regular []*pool.Worker
}

// Find returns the one model for a request's name and adapter, or none.
func (c *Catalog) Find(name, adapter string) []Model {
	if !c.Strict || name == "" && len(c.Models) == 1 {
		return c.Models[:1]
	}
	base, _, _ := strings.Cut(name, ":")
	if name == "" {
		base = adapter
	}
	for _, candidate := range []string{name, strings.TrimSpace(base)} {
		if served, ok := c.aliases[candidate]; ok {
			candidate = served
		}
		if at, ok := c.byName[candidate]; ok {
			return c.Models[at : at+1]
		}
	}
	return nil
}

// Names lists the models, their adapters and their aliases, sorted.
func (c *Catalog) Names() []string {
	names := slices.Collect(maps.Keys(c.byName))
	for alias, served := range c.aliases {
		if _, ok := c.byName[served]; ok {
			names = append(names, alias)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Ready reports whether some model has the healthy workers that a request needs.
func (c *Catalog) Ready() bool {
	return slices.ContainsFunc(c.Models, func(model Model) bool { return model.Pool.Ready() })
}
