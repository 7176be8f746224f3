package replay

import "time"

// MaxClients bounds a closed loop.
const MaxClients = maxOpenRequests

// Loop is the throughput of a closed loop.
type Loop struct {
	// AnswersPerSecond counts while every client is busy, which is until the last
	// session starts. It leaves out the first fifth of that time, when contexts are
	// still short. It is zero if there were no more sessions than clients.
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
	from := lastStart / 5
	for i := range results {
		if r := &results[i]; r.Err == nil && r.Due+r.Latency > from && r.Due+r.Latency <= lastStart {
			answers++
		}
	}
	if started > clients && lastStart > 0 {
		loop.AnswersPerSecond = float64(answers) / (lastStart - from).Seconds()
	}
	if end > 0 {
		loop.SessionsPerHour = float64(completed) / end.Hours()
	}
	return loop
}
