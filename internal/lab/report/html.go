package report

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io"
	"sync"

	"github.com/warmpath/warmpath/internal/base/text"
)

//go:embed templates
var templateFiles embed.FS

// templates are parsed on first use, so that the router starts without them.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.ParseFS(templateFiles, "templates/*"))
})

// render writes nothing unless the whole template succeeds.
func render(out io.Writer, name string, data any) error {
	var buffer bytes.Buffer
	if err := templates().ExecuteTemplate(&buffer, name, data); err != nil {
		return err
	}
	_, err := buffer.WriteTo(out)
	return err
}

type page struct {
	Title, Kinds    string
	Verdicts        []string
	Warnings, Notes []string
	Pens            []pen
	Overview        []block
	Sections        []pageSection
}

type pageSection struct {
	Title, Conditions string
	Searches          []block
	Rates             []block
	Load              gallery
	LoadCaveats       []string
}

type gallery struct {
	Legend   []pen
	Drawings []drawing
	// Large plots stand two to a row rather than three.
	Large bool
}

// WriteHTML writes one page that needs no script and loads nothing.
func (f File) WriteHTML(out io.Writer, options Options) error {
	c, err := compare(f, options)
	if err != nil {
		return err
	}
	p := page{
		Title:    text.Printable(cmp.Or(c.Title, "warmpath benchmark")),
		Kinds:    c.describeKinds(),
		Verdicts: c.verdicts(),
		Warnings: collect(c.Warnings, text.Printable),
		Notes:    collect(append(c.glossary(), c.Notes...), text.Printable),
		Overview: c.overview(),
		Pens:     collect(c.contenders, c.pen),
	}
	for _, s := range c.sections {
		section := pageSection{
			Title: s.title(), Conditions: s.conditions(),
			Searches: c.searchBlocks(s),
			Load:     c.gallery(s.loadCharts()), LoadCaveats: c.sweepCaveats(s),
		}
		rates := s.tableRuns()
		for i, runs := range rates {
			b := c.runBlock(runs)
			b.Gallery, b.Open = c.gallery(s.rateCharts(runs)), i == len(rates)-1
			section.Rates = append(section.Rates, b)
		}
		p.Sections = append(p.Sections, section)
	}
	return render(out, "page.html", p)
}

func (c *comparison) gallery(charts []*chart) gallery {
	width, height := 360, 250
	g := gallery{Large: len(charts) > 0 && charts[0].byLoad}
	if g.Large {
		width, height = 460, 280
	}
	for _, ch := range charts {
		g.Drawings = append(g.Drawings, c.draw(ch, width, height))
		for _, s := range ch.series {
			g.Legend = append(g.Legend, c.pen(s.who))
		}
	}
	g.Legend = distinct(g.Legend)
	return g
}
