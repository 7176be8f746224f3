package report

import (
	"io"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

const (
	terminalColumns = 100
	gap             = "  "
)

// WriteTable writes the results for a terminal of 100 columns.
func (f File) WriteTable(out io.Writer, options Options) error {
	c, err := compare(f, options)
	if err != nil {
		return err
	}
	var t terminal
	if c.Title != "" {
		t.paragraph(text.Printable(c.Title))
	}
	for _, warning := range c.Warnings {
		t.paragraph("Warning: " + text.Printable(warning))
	}
	for _, s := range c.sections {
		t.space()
		t.paragraph("== " + s.title() + " ==")
		t.paragraph(s.conditions())
		for _, b := range append(c.searchBlocks(s), collect(s.tableRuns(), c.runBlock)...) {
			t.block(b)
		}
	}
	// The end is what a terminal leaves in view.
	for _, b := range c.overview() {
		t.space()
		t.paragraph("== All workloads ==")
		t.paragraph(c.describeKinds())
		t.block(b)
	}
	t.space()
	for _, line := range append(c.glossary(), c.Notes...) {
		t.paragraph(text.Printable(line))
	}
	for _, verdict := range c.verdicts() {
		t.space()
		t.paragraph(verdict)
	}
	_, err = io.WriteString(out, t.String())
	return err
}

type terminal struct{ strings.Builder }

func (t *terminal) line(text string) { t.WriteString(strings.TrimRight(text, " ") + "\n") }

func (t *terminal) space() {
	if t.Len() > 0 {
		t.line("")
	}
}

// paragraph wraps text, indenting every line but the first.
func (t *terminal) paragraph(text string) {
	for i, line := range wrap(text, terminalColumns-len(gap)) {
		t.line(unlessZero(i, gap) + line)
	}
}

func (t *terminal) block(b block) {
	t.space()
	t.paragraph(join(" ", b.Title+".", b.Ratios))
	for _, table := range b.Tables {
		t.space()
		t.table(table)
	}
	if len(b.Caveats) > 0 {
		t.space()
	}
	for _, caveat := range b.Caveats {
		t.paragraph("! " + caveat)
	}
}

func (t *terminal) table(table table) {
	lines := figureLines(table)
	labels := []string{"", ""}
	for _, row := range table.Rows {
		labels = append(labels, row.Pen.Label+unlessZero(row.Flagged, " !"))
	}
	// A name is never cut: one that does not fit gets a line of its own.
	room := max(0, terminalColumns-columns(lines[0]))
	labelWidth := widest(filter(labels, func(label string) bool { return columns(label) <= room }))
	for i, label := range labels {
		if columns(label) > labelWidth {
			t.line(label)
			label = ""
		}
		t.line(label + padding(label, labelWidth) + lines[i])
	}
}

// figureLines lays out all but the names: two lines of headings, then the rows.
func figureLines(table table) []string {
	lines := make([]string, 2+len(table.Rows))
	first := 0
	for _, group := range table.Groups() {
		parts := make([]string, 1+len(table.Rows))
		for i := range group {
			for j, text := range columnLines(table, first+i, len(group) == 1) {
				parts[j] += gap + text
			}
		}
		first += len(group)
		title := gap + group[0].Group
		if len(group) > 1 {
			title = gap + ruled(group[0].Group, columns(parts[0])-len(gap))
		}
		width := 1 + max(columns(title), columns(parts[0]))
		for i, part := range append([]string{title}, parts...) {
			lines[i] += padding(part, width) + part
		}
	}
	return lines
}

// columnLines is one column's name and cells, all of one width. The name stands
// over the figures or, if it continues the group's title, under that.
func columnLines(table table, column int, underTitle bool) []string {
	figures, spreads := []string{table.Columns[column].Name}, []string{""}
	for _, row := range table.Rows {
		cell := row.Cells[column]
		figures, spreads = append(figures, cell.Text), append(spreads, unlessZero(cell.Key && cell.Spread != "", " "+cell.Spread))
	}
	figureWidth, spreadWidth := widest(figures), widest(spreads)
	for i, figure := range figures {
		figures[i] = padding(figure, figureWidth) + figure + spreads[i] + padding(spreads[i], spreadWidth)
	}
	if name := table.Columns[column].Name; underTitle {
		figures[0] = padding(name, figureWidth+spreadWidth) + name
	}
	return figures
}

// ruled centres a title in dashes, to show which columns it spans.
func ruled(title string, width int) string {
	if width-columns(title) >= 4 {
		title = " " + title + " "
	}
	spare := max(0, width-columns(title))
	return strings.Repeat("-", spare/2) + title + strings.Repeat("-", spare-spare/2)
}

func widest(texts []string) int { return slices.Max(collect(texts, columns)) }

func padding(text string, width int) string { return strings.Repeat(" ", max(0, width-columns(text))) }
