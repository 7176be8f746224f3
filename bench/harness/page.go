package harness

import (
	"fmt"
	"io"
)

// A Page is Markdown being written.
type Page struct {
	io.Writer
	// Missed makes the command fail once the page is printed.
	Missed bool
}

// Right is the title of a column that is aligned to the right.
type Right string

// Linef writes one line.
func (p *Page) Linef(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// Section writes a heading.
func (p *Page) Section(title string) { p.Linef("\n### %s\n", title) }

// Table begins a table.
func (p *Page) Table(columns ...any) {
	p.Row(columns...)
	for _, column := range columns {
		_, right := column.(Right)
		fmt.Fprint(p, Choose(right, "|--:", "|---"))
	}
	p.Linef("|")
}

// Row adds to the table.
func (p *Page) Row(cells ...any) {
	for _, cell := range cells {
		fmt.Fprintf(p, "| %v ", cell)
	}
	p.Linef("|")
}

// Cells is a row's first cell, and then one for each item.
func Cells[T any](first any, items []T, cell func(T) string) []any {
	cells := []any{first}
	for _, item := range items {
		cells = append(cells, cell(item))
	}
	return cells
}

// Verdict says how a figure compares with its target.
func Verdict(met bool) string { return Choose(met, "met", "**missed**") }

// Choose returns yes if the condition holds, and else no.
func Choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
