package trace

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A layout names the columns of a CSV format, as its publisher does.
type layout struct {
	format             Format
	at, prompt, output string
	// timeUnit is zero for dates.
	timeUnit time.Duration
}

var layouts = []layout{
	{Azure, "TIMESTAMP", "ContextTokens", "GeneratedTokens", 0},
	{BurstGPT, "Timestamp", "Request tokens", "Response tokens", time.Second},
}

// tableParser reads a CSV file of token counts, a row a line.
type tableParser struct {
	layout
	clock   clock
	header  string
	columns int
	line    bytes.Buffer
	rows    *csv.Reader
	// An optional column that is absent is -1.
	column struct{ at, prompt, output, chat, seconds, model, images int }

	failed, inChats, withImages int
	model                       string
	severalModels               bool
}

func newTableParser(header string, options Options) (Format, parser, error) {
	p := &tableParser{header: header}
	p.rows = csv.NewReader(&p.line)
	p.rows.Comma = slices.MaxFunc([]rune{',', ';', '\t'}, func(a, b rune) int {
		return cmp.Compare(strings.Count(header, string(a)), strings.Count(header, string(b)))
	})
	// Trimming would swallow the empty cells between tabs.
	p.rows.TrimLeadingSpace, p.rows.ReuseRecord, p.rows.FieldsPerRecord = p.rows.Comma != '\t', true, -1
	names, _ := p.split(header) // what is not CSV has no columns
	find := func(name string) int {
		return slices.IndexFunc(names, func(other string) bool { return letters(other) == letters(name) })
	}
	known := slices.IndexFunc(layouts, func(l layout) bool { return find(l.prompt) >= 0 || find(l.output) >= 0 })
	if known < 0 {
		return "", nil, errors.New("neither a JSON object nor a known CSV header; remove any lines above the data, or name the columns " +
			"TIMESTAMP,ContextTokens,GeneratedTokens as in Azure's traces, or Timestamp,Request tokens,Response tokens as in BurstGPT's")
	}
	p.layout, p.clock = layouts[known], newClock(options, layouts[known].timeUnit)
	for _, name := range []string{p.at, p.prompt, p.output} {
		if find(name) < 0 {
			return "", nil, fmt.Errorf("the header has no column %s; add it", name)
		}
	}
	c := &p.column
	c.at, c.prompt, c.output = find(p.at), find(p.prompt), find(p.output)
	c.chat, c.seconds, c.model, c.images = find("Session ID"), find("Elapsed time"), find("Model"), find("NumImages")
	p.columns = len(names)
	return p.format, p, nil
}

// letters leaves out what differs between spellings of a column's name.
func letters(name string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// split returns cells that the next call overwrites.
func (p *tableParser) split(line string) ([]string, error) {
	p.line.WriteString(line)
	p.line.WriteByte('\n')
	return p.rows.Read()
}

func (p *tableParser) parse(line string) (*request, error) {
	cells, err := p.split(line)
	cell := func(column int) string {
		if column < 0 || column >= len(cells) {
			return ""
		}
		return strings.TrimSpace(cells[column])
	}
	switch {
	case err != nil:
		return nil, errors.New(`a quote is not closed, or stands inside a cell; write each row on one line, and a quote as ""`)
	case line == p.header || strings.Trim(line, `,;" `) == "": // files that were joined; a spreadsheet's empty row
		return nil, nil
	case len(cells) > p.columns:
		return nil, fmt.Errorf("the row has %d cells and the header %d; write numbers without separators", len(cells), p.columns)
	}
	at, atErr := p.clock.read(cell(p.column.at))
	promptTokens, promptErr := parseCount(p.prompt, cell(p.column.prompt))
	outputTokens, outputErr := parseCount(p.output, cell(p.column.output))
	if err := cmp.Or(atErr, promptErr, outputErr); err != nil {
		return nil, err
	}
	if p.format == BurstGPT && outputTokens == 0 {
		p.failed++
		return nil, nil
	}

	r := &request{at: at, promptTokens: promptTokens, outputTokens: outputTokens}
	if chat := cell(p.column.chat); chat != "" {
		seconds, ok := parseNumber(cmp.Or(cell(p.column.seconds), "0"))
		if !ok || seconds > maxSpan.Seconds() {
			return nil, errors.New("the Elapsed time must be seconds, in plain digits")
		}
		r.chat, r.duration = xxhash.Sum64String(chat), fromMillis(1000*seconds)
		p.inChats++
	}
	if images, _ := parseNumber(cell(p.column.images)); images > 0 {
		p.withImages++
	}
	p.model = cmp.Or(p.model, cell(p.column.model))
	p.severalModels = p.severalModels || p.model != cell(p.column.model)
	return r, nil
}

func (p *tableParser) describe(t *Trace) {
	p.clock.describe(t)
	if p.failed > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Rows with 0 response tokens failed, and are left out: %d.", p.failed))
	}
	if p.severalModels {
		t.Notes = append(t.Notes, "The rows of all models are played as one model's.")
	}
	if p.withImages > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Requests with images are played as text of their %s, with no cost for encoding images: %d.", p.prompt, p.withImages))
	}
	if p.inChats > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Of %d requests with a Session ID, %d are taken to quote the turn before and its answer, "+
			"being long enough to and at most %.0f minutes after it (Elapsed time is read as seconds). The file shows no other shared prefixes, such as system prompts.",
			p.inChats, replay.CountRequests(t.Sessions)-len(t.Sessions), longestChatPause.Minutes()))
	}
}
