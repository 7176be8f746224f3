package fleet

import (
	"maps"
	"slices"

	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A reading is how prompts are read for one group of a model's workers, or for those in none. The
// groups share the model's index and load, so a split can come and go at no cost to either.
type reading struct {
	reader   *prompt.Reader
	encoding *encoding.Loader
	// stop is nil until it has been started.
	stop func()
}

func (f *Fleet) newReading() *reading {
	o, r := &f.options, &reading{reader: prompt.NewReader()}
	if o.KeepBlocks {
		r.reader.KeepBlocks()
	}
	if o.Diagnose {
		r.reader.MakeSketches()
	}
	r.encoding = encoding.NewLoader(o.Tokenizer, f.pool, r.reader, o.Logger)
	return r
}

// labelGroup is empty under a split of an alias, whose groups are whole models.
func (m *member) labelGroup() string {
	if m.fleet.split.Label == "" {
		return ""
	}
	return m.groupIn(m.fleet.split)
}

// vote counts a member that has answered towards its group's encoding.
func (m *member) vote() {
	group := m.labelGroup()
	r := m.model.readings[group]
	if r == nil {
		r = m.fleet.newReading()
		r.encoding.Inherit(m.model.commonestReading(m.fleet.members, group).encoding)
		m.model.readings[group] = r
	}
	if m.reading.Load() != r {
		m.withdraw()
		m.reading.Store(r)
	}
	r.encoding.Vote(m.server, m.state)
}

// withdraw leaves the reading to the member's feeds, which run until it has drained.
func (m *member) withdraw() {
	if r := m.reading.Load(); r != nil {
		r.encoding.Withdraw(m.server)
	}
}

// commonestReading is the one that most of a new group's members have had until now, by whose ids their caches are indexed.
func (model *servedModel) commonestReading(members []*member, group string) *reading {
	counts := make(map[*reading]int)
	for _, m := range members {
		if m.model == model && m.labelGroup() == group {
			counts[m.reading.Load()]++
		}
	}
	commonest := model.usualReading()
	for _, r := range model.readings {
		if counts[r] > counts[commonest] {
			commonest = r
		}
	}
	return commonest
}

// usualReading is for a request that goes to no one group.
func (model *servedModel) usualReading() *reading {
	return model.readings[slices.Min(slices.Collect(maps.Keys(model.readings)))]
}

// arrangeReadings drops those that no member uses, but for a model's last. It starts the
// new ones only now that all have voted, so that none loads the tokenizer of a minority.
func (f *Fleet) arrangeReadings() {
	used := make(map[*reading]bool)
	for _, m := range f.members {
		if !m.removed {
			used[m.reading.Load()] = true
		}
	}
	for _, model := range f.models {
		for group, r := range model.readings {
			if !used[r] && len(model.readings) > 1 {
				r.close()
				delete(model.readings, group)
			} else if r.stop == nil {
				r.stop = f.start(r.encoding.Run)
			}
		}
	}
}

func (r *reading) close() {
	if r.stop != nil {
		r.stop()
	}
}
