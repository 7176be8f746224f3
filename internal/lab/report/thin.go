package report

import "slices"

const (
	// A percentile needs this many requests above it. With fewer it is one request's luck.
	fewestAbove = 5
	// A throughput needs this many requests.
	fewestToTrim = 20
)

func (r *Run) supports(percent float64) bool {
	return float64(r.Requests)*(100-percent) >= 100*fewestAbove*almostOne
}

// Supported is f without the figures that its runs have too few requests for. Every table and plot shows only this.
func (f File) Supported() File {
	f.Runs = slices.Clone(f.Runs)
	for _, r := range pointers(f.Runs) {
		keep := func(figure *Figure, percent float64) {
			if figure.Known() && !r.supports(percent) {
				*figure = unknown
			}
		}
		for _, latency := range []*Latency{&r.FirstToken, &r.PerToken, &r.EndToEnd} {
			keep(&latency.P50, 50)
			keep(&latency.P95, 95)
			keep(&latency.P99, 99)
			latency.Curve = slices.Clone(latency.Curve)
			for i := range min(len(latency.Curve), len(curvePercents)) {
				keep(&latency.Curve[i], max(50, curvePercents[i]))
			}
		}
		if r.Requests < fewestToTrim {
			r.RequestsPerSecond, r.OutputTokensPerSecond, r.SessionsPerHour = unknown, unknown, unknown
		}
	}
	return f
}
