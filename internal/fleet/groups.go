package fleet

import (
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/split"
)

// SetSplit puts a split in force. Workers keep their indexes and their requests.
func (f *Fleet) SetSplit(s split.Split) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.split = &s
	for _, m := range f.members {
		if !m.removed && m.state.Info != nil {
			m.vote()
		}
	}
	f.arrange()
}

// groupIn returns the member's group under a split, or "".
func (m *member) groupIn(s *split.Split) string {
	name := m.spec.Load().Labels[s.Label]
	if s.Label == "" {
		name = m.modelName()
	}
	if !s.Has(name) {
		return ""
	}
	return name
}

// Groups counts the workers in each group of a split, which need not be in force.
func (f *Fleet) Groups(s split.Split) split.Census {
	f.mu.Lock()
	defer f.mu.Unlock()
	census := split.Census{Workers: make(map[string]int), Healthy: make(map[string]int)}
	for group := range s.Weights {
		census.Healthy[group] = 0
	}
	byModel := make(map[*servedModel]map[string]int)
	type part struct {
		model *servedModel
		group string
	}
	healthy := make(map[part][record.Decode + 1]int)
	for _, m := range f.members {
		if m.removed {
			continue
		}
		if byModel[m.model] == nil {
			byModel[m.model] = make(map[string]int)
		}
		group := m.groupIn(&s)
		for _, worker := range m.view().Workers() {
			byModel[m.model][group]++
			if group != "" && worker.Status == record.WorkerHealthy && worker.Breaker != record.BreakerOpen {
				byRole := healthy[part{m.model, group}]
				byRole[worker.Role]++
				healthy[part{m.model, group}] = byRole
			}
		}
	}
	for part, byRole := range healthy {
		census.Healthy[part.group] += byRole[record.Regular]
		// Half of a pair serves nothing.
		if byRole[record.Prefill] > 0 && byRole[record.Decode] > 0 {
			census.Healthy[part.group] += byRole[record.Prefill] + byRole[record.Decode]
		}
	}
	together := false
	for _, counts := range byModel {
		outside := counts[""]
		delete(counts, "")
		for group, workers := range counts {
			census.Workers[group] += workers
		}
		if len(counts) > 0 {
			census.Outside += outside
		}
		together = together || len(counts) > 1
	}
	census.Apart = s.Label != "" && len(census.Workers) > 1 && !together
	return census
}

// isSplitAlias reports whether a request's name, with or without an adapter, is the one that is split between models.
func (c *Catalog) isSplitAlias(name string) bool {
	if c.Split.Alias == "" {
		return false
	}
	if c.spellsSplitAlias(name) {
		return true
	}
	// A model's own name may be split, and then so are the requests that it takes under any other.
	found := c.find(name, "")
	return len(found) > 0 && found[0].Name == c.Split.Alias
}

func (c *Catalog) spellsSplitAlias(name string) bool {
	base, _, _ := strings.Cut(name, ":")
	readings := c.readings(name, "")
	return c.Split.Alias != "" && slices.Contains([]string{name, base, readings[0], readings[1]}, c.Split.Alias)
}

// aliasModels returns those of the split's models that are served.
func (c *Catalog) aliasModels() (models []Model) {
	for _, model := range c.Models {
		if c.Split.Has(model.Name) {
			model.Group = model.Name
			models = append(models, model)
		}
	}
	return models
}

// Divides reports whether the split applies to what Find has returned.
func (c *Catalog) Divides(found []Model) bool {
	return len(found) > 0 && (found[0].Group != "" || len(found[0].Groups) > 0)
}

// Divide lists the groups of what Find has returned, as a session prefers them.
// After those of a label comes the whole model, for when none of them can serve.
func (c *Catalog) Divide(found []Model, session uint64) []Model {
	groups, rest := found, []Model(nil)
	if c.Split.Label != "" {
		groups, rest = found[0].Groups, found
	}
	ordered := make([]Model, 0, len(groups)+len(rest))
	for _, name := range c.Split.Order(session) {
		if at := slices.IndexFunc(groups, func(group Model) bool { return group.Group == name }); at >= 0 {
			ordered = append(ordered, groups[at])
		}
	}
	return append(ordered, rest...)
}

// GroupOf returns a worker's group or, if it is in none, its model.
func (c *Catalog) GroupOf(worker *dispatch.Worker) (group Model, known bool) {
	at := slices.IndexFunc(c.Models, func(model Model) bool { return model.Workers == worker.Model })
	if at < 0 {
		return Model{}, false
	}
	model, name := c.Models[at], c.groupOf[worker.Server]
	if at := slices.IndexFunc(model.Groups, func(group Model) bool { return group.Group == name }); at >= 0 {
		return model.Groups[at], true
	}
	model.Group = name
	return model, true
}

// addGroup notes a member's group. Call it once the model is otherwise complete.
func (c *Catalog) addGroup(m *member, model *Model) {
	name := m.groupIn(c.Split)
	if name == "" {
		return
	}
	c.groupOf[m.server.Server] = name
	if c.Split.Label == "" || slices.ContainsFunc(model.Groups, func(group Model) bool { return group.Group == name }) {
		return
	}
	group := *model
	group.Group, group.Label, group.Groups = name, dispatch.Label{Name: c.Split.Label, Value: name}, nil
	if r := m.model.readings[name]; r != nil {
		group.Reader, group.Encoding = r.reader, r.encoding
	}
	model.Groups = append(model.Groups, group)
}
