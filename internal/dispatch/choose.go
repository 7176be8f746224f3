package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/engine"
)

// A Label selects the servers that have it. The zero value selects all.
type Label struct{ Name, Value string }

func (l Label) selects(s *Server) bool { return l.Name == "" || s.labels[l.Name] == l.Value }

// A Part is those of a model's workers that have a label.
type Part struct {
	Model *Model
	Label Label
}

// Choose returns the position of the first part that has an available worker for a request, or failing that of the first
// with the best last resort. Workers that have been tried count, so a request stays with its part while that is healthy.
func (d *Dispatcher) Choose(now time.Time, constraints Constraints, parts []Part) (chosen int) {
	constraints.Tried = nil
	lacked := ^engine.Salting
	for _, part := range parts {
		constraints.Label = part.Label
		lacked &= part.Model.lackedByAll(&constraints)
	}
	best := absent
	for _, waived := range [...]engine.Abilities{lacked, ^engine.Salting} {
		for i, part := range parts {
			constraints.Label = part.Label
			found := part.Model.chooseRoles(filter{Constraints: &constraints, now: now, waived: waived})
			if found.best() > best {
				chosen, best = i, found.best()
			}
			if best == available {
				return chosen
			}
		}
		if best != absent {
			break
		}
	}
	return chosen
}
