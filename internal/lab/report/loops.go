package report

import (
	"io"
	"slices"
)

// WriteLoopSVG draws the answers a second of closed loops against their clients, as an image that
// stands alone. The runs should be of one workload and fleet, which the captions describe.
func (f File) WriteLoopSVG(out io.Writer, title, xTitle string, captions ...string) error {
	c, err := compare(f, Options{})
	if err != nil {
		return err
	}
	runs := pointers(c.Runs)
	most := slices.Max(append(collect(runs, func(r *Run) int { return r.Clients }), 0))
	ch := &chart{title: title, xTitle: xTitle, x: linearAxis(float64(most), short)}
	for _, own := range byContender(runs) {
		ch.series = append(ch.series, series{own[0].contender(), collect(byRate(own), func(seeds []*Run) point {
			return point{x: float64(seeds[0].Clients), y: spreadOf(seeds, func(r *Run) Figure { return r.RequestsPerSecond }), untrusted: untrusted(seeds)}
		})})
	}
	ch.y = linearAxis(ch.highest(), short)
	return render(out, "image.svg", c.image(ch, captions))
}
