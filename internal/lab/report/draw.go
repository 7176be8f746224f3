package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// pen is how one contender is drawn in every plot. Colour is never the only
// difference: no two of the first 35 share both colour and shape.
type pen struct {
	// Number is the contender's place; Colour and Dash pick classes in plot.css.
	Number, Colour, Dash int
	// Shape is a path around the current point.
	Shape string
	Label string
}

const colours, dashes = 7, 3

var shapes = []string{
	"m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0z", // circle
	"m-2.7-2.7h5.4v5.4h-5.4z",            // square
	"m0-3.8l3.6 6.4h-7.2z",               // triangle
	"m0-4l3.6 4l-3.6 4l-3.6-4z",          // diamond
	"m0 3.8l3.6-6.4h-7.2z",               // triangle, point down
}

func (c *comparison) pen(who contender) pen {
	n := slices.Index(c.contenders, who)
	return pen{Number: n, Colour: n % colours, Dash: n / colours % dashes, Shape: shapes[n%len(shapes)], Label: c.label(who)}
}

// drawing is a chart in pixels.
type drawing struct {
	Title, XTitle            string
	Width, Height            int
	Left, Right, Top, Bottom float64
	Middle                   float64
	XTicks, YTicks           []tick
	// Reference is the height of the dotted line, if there is one.
	Reference float64
	Lines     []line
	// Note explains the dotted line and the flags, and names the contenders with nothing to draw.
	Note string
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Pen            pen
	Path, Whiskers string
	Marks          []mark
}

type mark struct {
	X, Y float64
	Tip  string
	// Flag is drawn in place of the pen's shape.
	Flag string
}

const failedFlag, untrustedFlag = "×", "!"

func tenth(pixels float64) float64 { return math.Round(10*pixels) / 10 }

func (c *comparison) draw(ch *chart, width, height int) drawing {
	d := drawing{
		Title: ch.title, XTitle: ch.xTitle, Width: width, Height: height,
		Left: 58, Right: float64(width) - 18, Top: 16, Bottom: float64(height) - 40,
	}
	d.Middle = (d.Left + d.Right) / 2
	for _, value := range ch.x.ticks {
		d.XTicks = append(d.XTicks, tick{d.x(ch, value), ch.x.format(value)})
	}
	for _, value := range ch.y.ticks {
		d.YTicks = append(d.YTicks, tick{d.y(ch, Figure(value)), ch.y.format(value)})
	}
	if ch.referenceName != "" {
		d.Reference = d.y(ch, Figure(ch.reference))
	}
	var missing []string
	flags := map[string]bool{}
	for _, s := range ch.series {
		if !s.visible() {
			missing = append(missing, c.label(s.who))
			continue
		}
		l := d.drawLine(ch, s.points, c.pen(s.who))
		d.Lines = append(d.Lines, l)
		for _, m := range l.Marks {
			flags[m.Flag] = true
		}
	}
	d.Note = join(" ",
		unlessZero(ch.referenceName, "Dotted: "+ch.referenceName+", "+ch.y.format(ch.reference)+"."),
		unlessZero(flags[failedFlag], failedFlag+" marks a percentile among failed requests."),
		unlessZero(flags[untrustedFlag], untrustedFlag+" marks a run in which the test rig could not keep up."),
		unlessZero(len(missing), "Not reported by "+strings.Join(missing, ", ")+"."))
	return d
}

func (d *drawing) x(ch *chart, value float64) float64 {
	return tenth(d.Left + (d.Right-d.Left)*ch.x.place(value))
}

func (d *drawing) y(ch *chart, value Figure) float64 {
	if value == failed {
		return d.Top - 8
	}
	return tenth(d.Bottom - (d.Bottom-d.Top)*ch.y.place(float64(value)))
}

func (d *drawing) drawLine(ch *chart, points []point, pen pen) line {
	const markAllUpTo, marksOnLongLine = 16, 5
	every := 1
	if len(points) > markAllUpTo {
		every = len(points) / marksOnLongLine
	}
	l := line{Pen: pen}
	var path, whiskers strings.Builder
	command := "M"
	for i, p := range points {
		if !hasFigure(p) {
			command = "M"
			continue
		}
		m := mark{X: d.x(ch, p.x), Y: d.y(ch, p.y.mean), Tip: fmt.Sprintf("%s: %s at %s", pen.Label, formatFigure(p.y.mean, ch.y.format), ch.x.format(p.x))}
		switch {
		case p.untrusted:
			m.Flag, command = untrustedFlag, "M"
		case p.y.mean == failed:
			m.Flag, command = failedFlag, "M"
		default:
			// The closing h0 gives a point with no neighbour a dot of its own.
			fmt.Fprintf(&path, "%s%g %g%s", command, m.X, m.Y, unlessZero(command == "M", "h0"))
			command = "L"
			if p.y.low < p.y.high {
				fmt.Fprintf(&whiskers, "M%g %gV%g", m.X, d.y(ch, p.y.low), d.y(ch, p.y.high))
			}
		}
		// Staggered marks keep lines that coincide from hiding each other.
		if m.Flag != "" || (i+pen.Number)%every == 0 {
			l.Marks = append(l.Marks, m)
		}
	}
	l.Path, l.Whiskers = path.String(), whiskers.String()
	return l
}
