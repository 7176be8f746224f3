package simulate

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A Group is the workers of one arm.
type Group struct {
	Fleet Fleet
	// Fails is the share of its answers that are errors. Their sessions go on.
	Fails float64
}

// RunGroupExperiment deals sessions to two groups, the control first, and
// returns the report of the router's own experiment code. The split is in force
// from the start of the run. Groups share nothing, so each is simulated alone.
func RunGroupExperiment(ctx context.Context, sessions []replay.Session, groups [2]Group, test Experiment) (experiment.Report, error) {
	names := [2]string{test.Settings.Control, test.Settings.Candidate}
	sizes := fixedGroups{names[0]: groups[0].Fleet.Workers, names[1]: groups[1].Fleet.Workers}
	newBook := func() *experiment.Book {
		book := experiment.NewBook("simulator", experiment.Policies{})
		book.Groups = sizes
		return book
	}
	start, rehearsal := epoch.Add(test.Start), newBook()
	if _, err := rehearsal.Start(start, test.Settings, test.Seed); err != nil {
		return experiment.Report{}, err
	}
	weights, random := rehearsal.Split(start).Weights, rand.New(rand.NewPCG(test.Seed, 2))
	var dealt [2][]replay.Session
	for _, session := range sessions {
		to := 0
		if random.Float64()*(weights[names[0]]+weights[names[1]]) < weights[names[1]] {
			to = 1
		}
		dealt[to] = append(dealt[to], session)
	}
	var played []pastRequest
	for i, group := range groups {
		s, err := newSimulation(group.Fleet)
		if err != nil {
			return experiment.Report{}, err
		}
		s.onResult = func(c *call) {
			sample := s.finished(c)
			sample.Group, sample.Session, sample.Worker = names[i], uint64(2*c.conversation.index+i), names[i]+sample.Worker
			if random.Float64() < group.Fails {
				sample.Outcome = experiment.Failed
			}
			played = append(played, pastRequest{sample, s.time()})
		}
		if err := s.play(ctx, dealt[i]); err != nil {
			return experiment.Report{}, err
		}
	}
	return retell(played, newBook(), test)
}

type fixedGroups map[string]int

func (fixedGroups) Current() experiment.Split { return experiment.Split{} }

func (g fixedGroups) Workers(experiment.Split) (map[string]int, error) { return g, nil }

type pastRequest struct {
	experiment.Sample
	ended time.Time
}

// retell shows requests to a book as they would have looked at each of its steps.
func retell(requests []pastRequest, book *experiment.Book, test Experiment) (report experiment.Report, err error) {
	slices.SortStableFunc(requests, func(a, b pastRequest) int { return a.Arrived.Compare(b.Arrived) })
	var id string
	var open []pastRequest
	for now := epoch.Add(test.Start); ; {
		for ; len(requests) > 0 && !requests[0].Arrived.After(now); requests = requests[1:] {
			open = append(open, requests[0])
		}
		var inFlight []experiment.Sample
		open = slices.DeleteFunc(open, func(r pastRequest) bool {
			if !r.ended.After(now) {
				book.Observe(&r.Sample)
				return true
			}
			r.Outcome = experiment.Answered
			if waited := now.Sub(r.Arrived); waited < r.Wait {
				r.Outcome, r.Wait = experiment.Waiting, waited
			}
			inFlight = append(inFlight, r.Sample)
			return false
		})
		if id == "" {
			id, err = book.Start(now, test.Settings, test.Seed)
		}
		next := book.Step(now, func() []experiment.Sample { return inFlight })
		if err != nil || !book.Running(now) {
			report, reportErr := book.Report(now, id)
			return report, cmp.Or(err, reportErr)
		}
		now = next
	}
}
