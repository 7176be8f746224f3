package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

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

// WriteSVG writes one of PlotNames, by default the first, as an image that stands
// alone. It takes the first workload and fleet that has runs, and its highest rate.
func (f File) WriteSVG(out io.Writer, plot string) error {
	c, err := compare(f, Options{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.sections, func(s *section) bool { return len(s.runs) > 0 })
	if i < 0 {
		return fmt.Errorf("no runs to plot for that workload and fleet; the results have %s", strings.Join(collect(c.sections, (*section).title), "; "))
	}
	s := c.sections[i]
	runs := s.busiestRuns()
	charts := slices.Concat(s.loadCharts(), s.rateCharts(runs))
	i = slices.IndexFunc(charts, func(ch *chart) bool { return ch.plot == cmp.Or(plot, ch.plot) })
	if i < 0 {
		names := collect(charts, func(ch *chart) string { return ch.plot })
		return fmt.Errorf("%s has no plot %q; it has %s", s.title(), plot, cmp.Or(strings.Join(names, ", "), "none"))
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
		for _, line := range wrap(text.Printable(caption), captionColumns) {
			y += lineHeight
			p.Captions = append(p.Captions, tick{y, line})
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
