package simulate

import (
	"context"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// RunBeside is Run with a job in the background, which plays that many of its sessions
// at once until the others are over. Results are in order of their ends.
func RunBeside(ctx context.Context, sessions, job []replay.Session, clients int, fleet Fleet) (results, jobResults []replay.Result, err error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return nil, nil, err
	}
	started, unfinished := 0, len(sessions)
	startNext := func() {
		if started < len(job) {
			s.playing++
			s.send(&conversation{session: &job[started], index: len(sessions) + started, due: s.now, history: opening(&job[started])})
			started++
		}
	}
	s.onResult = func(c *call) {
		if c.conversation.index >= len(sessions) {
			jobResults = append(jobResults, c.result)
			if c.endsSession() {
				s.after(0, startNext)
			}
			return
		}
		results = append(results, c.result)
		if c.endsSession() {
			unfinished--
			s.stopped = unfinished == 0
		}
	}
	for range clients {
		startNext()
	}
	err = s.play(ctx, sessions)
	return results, jobResults, err
}
