package replay

import "time"

const (
	// MaxClients bounds a closed loop.
	MaxClients = maxOpenRequests
	// SessionsPerClient makes a closed loop long enough to settle.
	SessionsPerClient = 3
)

// Loop is the throughput of a closed loop.
type Loop struct {
	// Every client is busy Until the last session starts. From leaves out the first fifth of that
	// time, when contexts are still short. Both are zero if there were no more sessions than clients.
	From, Until time.Duration
	// AnswersPerSecond counts those that end between the two.
	AnswersPerSecond float64
	// SessionsPerHour counts those answered to their end, from the start to the last answer.
	SessionsPerHour float64
}

// MeasureLoop sums up a run of that many clients.
func MeasureLoop(results []Result, clients int) (loop Loop) {
	var lastStart, end time.Duration
	var started, completed, answers int
	for i := range results {
		r := &results[i]
		end = max(end, r.Due+r.Latency)
		if r.Opens {
			started, lastStart = started+1, max(lastStart, r.Due)
		}
		if r.Closes && r.Err == nil {
			completed++
		}
	}
	if end > 0 {
		loop.SessionsPerHour = float64(completed) / end.Hours()
	}
	if started <= clients || lastStart == 0 {
		return loop
	}
	loop.From, loop.Until = lastStart/5, lastStart
	for i := range results {
		if r := &results[i]; r.Err == nil && r.Due+r.Latency > loop.From && r.Due+r.Latency <= loop.Until {
			answers++
		}
	}
	loop.AnswersPerSecond = float64(answers) / (loop.Until - loop.From).Seconds()
	return loop
}
