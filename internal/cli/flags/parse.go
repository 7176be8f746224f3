package flags

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const helpName = "help"

// Parse reads args into the flags' variables. If they ask for help, it prints
// that to stdout and returns ErrHelp. Any other error is one line and matches
// ErrUsage.
func (s *Set) Parse(args []string, stdout io.Writer) error {
	if slices.ContainsFunc(args, s.asksForHelp) {
		if _, err := io.WriteString(stdout, s.help()); err != nil {
			return err
		}
		return ErrHelp
	}
	var previous *Flag
	for len(args) > 0 {
		if name, ok := s.afterLongDash(args[0]); ok {
			return Usagef("%s starts with a typographic dash; write --%s", Quote(nameOf(args[0])), name)
		}
		if isValue(args[0]) {
			return s.strayValue(args[0], previous)
		}
		spelling, inline, hasInline := strings.Cut(args[0], "=")
		f, err := s.resolve(spelling, previous)
		if err != nil {
			return err
		}
		var values []string
		if hasInline {
			values = []string{inline}
		}
		for args = args[1:]; len(args) > 0 && isValue(args[0]) && f.takesMore(len(values)); args = args[1:] {
			if _, isFlag := s.afterLongDash(args[0]); isFlag {
				break
			}
			values = append(values, args[0])
		}
		if err := f.assignAll(values); err != nil {
			return err
		}
		previous = f
	}
	return nil
}

func (f *Flag) takesMore(have int) bool {
	return f.arity == manyValues || f.arity == oneValue && have == 0
}

// assignAll stores the values of one occurrence. A list may have none, as when
// a deployment template expands an empty one; it then leaves other sources free.
func (f *Flag) assignAll(values []string) error {
	switch {
	case len(values) > 0:
	case f.arity == noValue:
		values = []string{"true"}
	case f.arity == oneValue, f.secret:
		return Usagef("--%s needs a value; write --%[1]s %s", f.name, f.placeholder)
	}
	for _, value := range values {
		f.origin = "--" + f.name
		if err := f.assign(f.origin, value); err != nil {
			return err
		}
	}
	return nil
}

// isValue tells a value from a flag. A negative number is a value.
func isValue(arg string) bool {
	if len(arg) < 2 || arg[0] != '-' {
		return true
	}
	if arg[1] == '.' || '0' <= arg[1] && arg[1] <= '9' {
		return true
	}
	_, err := strconv.ParseFloat(arg, 64) // -inf
	return err == nil
}

func (s *Set) asksForHelp(arg string) bool {
	if arg == "-h" || arg == "-help" || arg == "--help" {
		return true
	}
	prefix, long := strings.CutPrefix(arg, "--")
	return long && prefix != "" && strings.HasPrefix(helpName, prefix) && len(s.startingWith(prefix)) == 0
}

func (s *Set) startingWith(prefix string) []string {
	return s.namesWhere(func(f *Flag) bool { return strings.HasPrefix(f.name, prefix) })
}

// resolve finds the flag with this name, or the only one that starts with it.
func (s *Set) resolve(spelling string, previous *Flag) (*Flag, error) {
	name, long := strings.CutPrefix(spelling, "--")
	if !long || name == "" {
		return nil, s.unknownFlag(spelling, previous)
	}
	if f, ok := s.byName[name]; ok {
		return f, nil
	}
	names := s.startingWith(name)
	primary := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s.byName[name].secondary })
	switch {
	case len(names) == 0:
		return nil, s.unknownFlag(spelling, previous)
	case len(names) == 1:
		return s.byName[names[0]], nil
	case len(primary) == 1:
		return s.byName[primary[0]], nil
	default:
		return nil, Usagef("%s is ambiguous; write one of --%s", spelling, strings.Join(names, ", --"))
	}
}

func (s *Set) unknownFlag(spelling string, previous *Flag) error {
	shown := nameOf(spelling)
	name := strings.TrimLeft(shown, "-")
	if shown != spelling && s.byName[name] != nil {
		return Usagef("--%s and its value are one argument; pass them as two, or join them with =", name)
	}
	shown = plain(shown)
	if why, refused := s.refusalOf(name); refused {
		return Usagef("%s: %s", shown, why)
	}
	if previous != nil && previous.secret { // It may be a secret that starts with a dash.
		shown = "after --" + previous.name
	}
	if near, ok := s.nearestName(name, helpName); ok {
		return Usagef("unknown flag %s; did you mean --%s?", shown, near)
	}
	return Usagef("unknown flag %s; '%s --help' lists the flags", shown, s.command)
}

func (s *Set) strayValue(arg string, previous *Flag) error {
	shown := Quote(nameOf(arg))
	switch {
	case previous == nil:
		return Usagef("unexpected argument %s; every value follows a flag, and '%s --help' lists them", shown, s.command)
	case previous.arity == noValue:
		return Usagef("--%s takes no value, but %s follows it; remove that, or write --%[1]s=false to turn it off", previous.name, shown)
	case previous.secret:
		shown = "another"
	}
	return Usagef("--%s takes one value, but %s follows it too; remove that, or quote a value that has spaces", previous.name, shown)
}

// afterLongDash finds a flag whose "--" a word processor has made one long dash.
func (s *Set) afterLongDash(arg string) (name string, ok bool) {
	name = strings.TrimLeftFunc(nameOf(arg), func(r rune) bool { return unicode.Is(unicode.Dash, r) })
	return name, isValue(arg) && name != nameOf(arg) && s.byName[name] != nil
}

// nameOf drops a value joined to a flag's name, since that may be a secret.
func nameOf(arg string) string {
	if at := strings.IndexAny(arg, "= \t"); at > 0 {
		return arg[:at]
	}
	return arg
}
