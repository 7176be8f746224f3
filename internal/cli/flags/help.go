package flags

import (
	"fmt"
	"strings"
)

const (
	helpWidth  = 100
	helpColumn = 40 // where a flag's description starts
)

func (s *Set) help() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage: %s [flags]\n\n", s.command)
	for line := range strings.SplitSeq(s.summary, "\n") {
		if !strings.HasPrefix(line, " ") { // An indented line is an example: keep its form.
			line = strings.Join(wrap(line, helpWidth), "\n")
		}
		b.WriteString(line + "\n")
	}
	group := ""
	for _, f := range s.flags {
		if f.hidden {
			continue
		}
		if f.group != group {
			group = f.group
			fmt.Fprintf(&b, "\n%s:\n", group)
		}
		f.writeHelp(&b)
	}
	return b.String()
}

// usage is the flag with a placeholder for its values.
func (f *Flag) usage() string {
	switch f.arity {
	case oneValue:
		return "--" + f.name + " " + f.placeholder
	case manyValues:
		return "--" + f.name + " " + f.placeholder + " ..."
	}
	return "--" + f.name
}

func (f *Flag) helpWithChoices() string {
	if len(f.choices) == 0 {
		return f.help
	}
	return strings.TrimSuffix(f.help, ".") + ": " + strings.Join(f.choices, ", ")
}

func (f *Flag) writeHelp(b *strings.Builder) {
	left := "  " + f.usage()
	if len(left) > helpColumn-2 {
		b.WriteString(left + "\n")
		left = ""
	}
	text := f.helpWithChoices()
	if f.defaultText != "" {
		text += " (default " + f.defaultText + ")"
	}
	for _, line := range wrap(text, helpWidth-helpColumn) {
		fmt.Fprintf(b, "%-*s%s\n", helpColumn, left, line)
		left = ""
	}
}

// wrap breaks text at spaces. It returns at least one line.
func wrap(text string, width int) []string {
	var lines []string
	line := ""
	for word := range strings.FieldsSeq(text) {
		switch {
		case line == "":
			line = word
		case len(line)+1+len(word) > width:
			lines, line = append(lines, line), word
		default:
			line += " " + word
		}
	}
	return append(lines, line)
}
