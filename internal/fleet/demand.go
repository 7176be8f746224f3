package fleet

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// unserved has when each model's requests last found no worker. Its keys are the names of present and departed models, and of a split's.
type unserved struct {
	mu sync.Mutex
	at map[string]time.Time
}

// NoteUnserved says that a request for this model, as the client named it, has found no worker.
func (f *Fleet) NoteUnserved(name, adapter string) {
	c, served := f.Catalog(), ""
	if c.isSplitAlias(name) {
		f.NoteWanted(slices.DeleteFunc(c.Split.Groups(), func(model string) bool { return c.Split.Weights[model] == 0 })...)
		if len(c.byName)+len(c.departed) > 0 {
			return
		}
	}
	readings := c.readings(name, "")
	if at := slices.IndexFunc(c.departed, func(departed string) bool { return slices.Contains(readings[:], departed) }); at >= 0 {
		served = c.departed[at]
	} else if found := c.Find(name, adapter); len(found) > 0 {
		served = found[0].Name
	}
	if served == "" && len(c.byName) == 0 && len(c.departed) > 0 {
		served = c.departed[len(c.departed)-1] // it would have answered to any name
	}
	f.NoteWanted(served)
}

// NoteWanted says that a request would have gone to these models. Their names must not be a client's text.
func (f *Fleet) NoteWanted(models ...string) {
	u := &f.unserved
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.at == nil {
		u.at = make(map[string]time.Time)
	}
	u.expire()
	for _, model := range models {
		u.at[model] = time.Now()
	}
}

func (u *unserved) expire() {
	maps.DeleteFunc(u.at, func(_ string, at time.Time) bool { return time.Since(at) >= dispatch.UnservedFor })
}

// Demands has one entry for each model's name and role, in that order. A model that has lost its workers stays, so that a scaler can bring it back.
func (f *Fleet) Demands() (demands []record.Demand) {
	c := f.Catalog()
	models := make([]*dispatch.Model, len(c.Models))
	for i := range c.Models {
		models[i] = c.Models[i].Workers
	}
	groupOf := maps.Clone(c.groupOf)
	maps.DeleteFunc(groupOf, func(_ *dispatch.Server, group string) bool { return c.Split.Weights[group] == 0 })
	byModel := f.pool.Get(func(d *dispatch.Dispatcher, now time.Time) [][]record.Demand {
		return d.DemandsUnder(now, groupOf, models...)
	})

	find := func(model string, role record.Role) *record.Demand {
		at, found := slices.BinarySearchFunc(demands, model, func(d record.Demand, model string) int {
			return cmp.Or(cmp.Compare(d.Model, model), cmp.Compare(d.Role, role))
		})
		if !found {
			demands = slices.Insert(demands, at, record.Demand{Model: model, Role: role})
		}
		return &demands[at]
	}
	for i, roles := range byModel {
		for _, demand := range roles {
			find(c.Models[i].Name, demand.Role).Add(&demand)
		}
	}
	for _, name := range c.departed {
		if _, returned := c.byName[name]; !returned {
			find(name, record.Regular)
		}
	}

	f.unserved.mu.Lock()
	defer f.unserved.mu.Unlock()
	f.unserved.expire()
	for i := range demands {
		if _, asked := f.unserved.at[demands[i].Model]; asked && demands[i].Servers == 0 {
			demands[i].Workers = max(1, demands[i].Workers)
		}
	}
	return demands
}
