package fleet

import (
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/split"
)

// SetSplit puts a split in force. Workers keep their indexes and their requests.
func (f *Fleet) SetSplit(s split.Split) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.split = s
	f.arrange()
}

// groupIn returns the member's group under a split, or "".
func (m *member) groupIn(s split.Split) string {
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
		census.Workers[group], census.Healthy[group] = 0, 0
	}
	for _, m := range f.members {
		if group := m.groupIn(s); group != "" && !m.removed {
			for _, worker := range m.view().Workers() {
				census.Workers[group]++
				if worker.Status == record.WorkerHealthy {
					census.Healthy[group]++
				}
			}
		}
	}
	return census
}
