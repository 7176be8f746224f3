package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// PlotOptions picks one plot.
type PlotOptions struct {
	// Plot defaults to the first that the report has.
	Plot Plot
	// Workload and Workers default to the first that fit.
	Workload string
	Workers  int
	// Rate picks the runs for a plot of one rate. Zero means the highest that is not a sweep's.
	Rate float64
}

// image is a drawing with its own title and legend.
type image struct {
	Drawing         drawing
	Captions        []tick
	Legend          []legendEntry
	PlotTop, Height float64
}

type legendEntry struct {
	Pen  pen
	X, Y float64
}

// WriteSVG writes one plot as an image that stands alone.
func (f File) WriteSVG(out io.Writer, options PlotOptions) error {
	c, err := compare(f, Options{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.sections, func(s *section) bool {
		return len(s.runs) > 0 && s.workload == cmp.Or(options.Workload, s.workload) && s.workers == cmp.Or(options.Workers, s.workers)
	})
	if i < 0 {
		return fmt.Errorf("no runs to plot for that workload and fleet; the results have %s", strings.Join(collect(c.sections, (*section).title), "; "))
	}
	s := c.sections[i]
	rates := s.tableRuns()
	fits := filter(rates, func(runs []*Run) bool { return options.Rate == 0 || short(runs[0].Rate) == short(options.Rate) })
	if len(fits) == 0 {
		return fmt.Errorf("%s has no full run at %s requests/s; choose from %s", s.title(), short(options.Rate),
			strings.Join(collect(rates, func(runs []*Run) string { return short(runs[0].Rate) }), ", "))
	}
	runs := fits[len(fits)-1]

	charts := slices.Concat(s.loadCharts(), s.rateCharts(runs))
	i = slices.IndexFunc(charts, func(ch *chart) bool { return ch.plot == cmp.Or(options.Plot, ch.plot) })
	if i < 0 {
		names := collect(charts, func(ch *chart) string { return string(ch.plot) })
		return fmt.Errorf("%s has no plot %q; it has %s", s.title(), options.Plot, cmp.Or(strings.Join(names, ", "), "none"))
	}
	captions := []string{s.title() + ". " + s.conditions()}
	if charts[i].byLoad {
		captions = append(captions, c.sweepCaveats(s)...)
	} else {
		b := c.runBlock(runs)
		captions = append(append(captions, b.Title+"."), b.Caveats...)
	}
	return render(out, "image.svg", c.image(charts[i], append(captions, c.Warnings...)))
}

func (c *comparison) image(ch *chart, captions []string) image {
	// Text cannot be measured without the reader's fonts; few are wider than this.
	const width, height, margin, lineHeight, letterWidth, swatchWidth = 720, 340, 16, 18, 6.8, 48
	const captionColumns = 108
	p := image{Drawing: c.draw(ch, width, height)}
	y := 26.0
	for _, caption := range append(captions, p.Drawing.Note) {
		for _, text := range wrap(printable(caption), captionColumns) {
			y += lineHeight
			p.Captions = append(p.Captions, tick{y, text})
		}
	}
	p.PlotTop = y + 8
	x, y := float64(margin), p.PlotTop+height+12
	for _, l := range p.Drawing.Lines {
		room := swatchWidth + letterWidth*float64(columns(l.Pen.Label))
		if x > margin && x+room > width {
			x, y = margin, y+lineHeight
		}
		p.Legend = append(p.Legend, legendEntry{l.Pen, tenth(x), y})
		x += room
	}
	p.Height = y + lineHeight
	return p
}
