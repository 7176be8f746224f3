// Package flags reads a command line the way Python's argparse does, so that
// one written for sglang_router works unchanged. Variables and a YAML file can
// fill the flags that it leaves unset. The package checks each value alone and
// leaves rules between flags to the caller. A Set is not safe for concurrent use.
package flags

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// ErrHelp is what Parse returns after it has printed the help.
var ErrHelp = errors.New("help was printed")

// ErrUsage matches, under errors.Is, every mistake in a command line, a
// variable or a file.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (e usageError) Is(target error) bool { return target == ErrUsage }
func (e usageError) Unwrap() error        { return e.error }

// Usagef formats an error that matches ErrUsage.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// arity is how many values follow a flag.
type arity int

const (
	noValue arity = iota
	oneValue
	manyValues
)

// Flag is one declared flag. Its methods refine it and return it, for chaining.
type Flag struct {
	name, help, group string
	placeholder       string
	defaultText       string
	arity             arity
	choices           []string
	bounds            bounds
	checks            []func(string) error
	store             func(string) error
	variable          any // points to what store fills
	pairSeparator     string

	secret, hidden, secondary, words bool

	origin string // empty until the flag is set
	values int    // stored so far
}

// Set is the flags of one command.
type Set struct {
	command, summary string
	group            string
	flags            []*Flag
	byName           map[string]*Flag
	refusals         []refusal
	overridden       []string
}

type refusal struct{ prefix, why string }

// New returns an empty Set. The command and the summary head its help.
func New(command, summary string) *Set {
	return &Set{command: command, summary: summary, group: "Flags", byName: map[string]*Flag{}}
}

// Group puts the flags declared after it under a heading in the help.
func (s *Set) Group(title string) { s.group = title }

// Refuse answers every undeclared name that starts with prefix with this
// reason, in place of a guess at what was meant.
func (s *Set) Refuse(prefix, why string) { s.refusals = append(s.refusals, refusal{prefix, why}) }

func (s *Set) refusalOf(name string) (why string, refused bool) {
	for _, r := range s.refusals {
		if strings.HasPrefix(name, r.prefix) {
			return r.why, true
		}
	}
	return "", false
}

// Given reports whether the flag was set, even if to its default.
func (s *Set) Given(name string) bool { return s.declared(name).origin != "" }

// Origin names a flag as the user set it: "--port", "WARMPATH_PORT" or
// "file.yaml:3: port". It is the first form for one that was not set.
func (s *Set) Origin(name string) string {
	if origin := s.declared(name).origin; origin != "" {
		return origin
	}
	return "--" + name
}

func (s *Set) declared(name string) *Flag {
	f, ok := s.byName[name]
	if !ok {
		panic("flags: --" + name + " is not declared")
	}
	return f
}

// Overridden has a line for each variable or key that lost to an earlier source.
func (s *Set) Overridden() []string { return s.overridden }

// Differences names the flags whose values differ in other, which must have
// the same flags.
func (s *Set) Differences(other *Set) []string {
	return s.namesWhere(func(f *Flag) bool { return !reflect.DeepEqual(f.variable, other.declared(f.name).variable) })
}

// nearestName suggests a flag that the help shows, or one of the extra names.
func (s *Set) nearestName(word string, extra ...string) (string, bool) {
	return Nearest(word, append(s.namesWhere(func(f *Flag) bool { return !f.hidden }), extra...))
}

func (s *Set) namesWhere(keep func(*Flag) bool) (names []string) {
	for _, f := range s.flags {
		if keep(f) {
			names = append(names, f.name)
		}
	}
	return names
}

// Info describes a flag as the help shows it.
type Info struct {
	Name, Group, Usage, Help string
	// Default is empty when the help shows none.
	Default string
	Hidden  bool
}

// All describes the flags in the order of their declaration.
func (s *Set) All() []Info {
	infos := make([]Info, len(s.flags))
	for i, f := range s.flags {
		infos[i] = Info{Name: f.name, Group: f.group, Usage: f.usage(), Help: f.helpWithChoices(), Default: f.defaultText, Hidden: f.hidden}
	}
	return infos
}

func (s *Set) declare(f *Flag) *Flag {
	s.register(f.name, f)
	f.group = s.group
	s.flags = append(s.flags, f)
	return f
}

// Alias gives a declared flag another name, which cannot be abbreviated.
func (s *Set) Alias(alias, name string) { s.register(alias, s.declared(name)) }

func (s *Set) register(name string, f *Flag) {
	if _, taken := s.byName[name]; taken || name == helpName {
		panic("flags: --" + name + " is declared twice")
	}
	s.byName[name] = f
}

// Placeholder names the value in the help, such as URL or DIR.
func (f *Flag) Placeholder(text string) *Flag {
	f.placeholder = text
	return f
}

// DefaultText replaces the default that the help shows. Empty shows none.
func (f *Flag) DefaultText(text string) *Flag {
	f.defaultText = text
	return f
}

// Secret keeps what is written near the flag out of errors; its own checks must
// quote nothing. It also refuses an empty value: a secret that failed to expand
// must not pass for none.
func (f *Flag) Secret() *Flag {
	f.secret, f.defaultText = true, ""
	return f
}

// Hidden leaves the flag out of the help and of suggestions.
func (f *Flag) Hidden() *Flag {
	f.hidden = true
	return f
}

// Secondary resolves an ambiguous abbreviation in favour of the other flag, so
// that adding this one does not break a command line written for sglang_router.
func (f *Flag) Secondary() *Flag {
	f.secondary = true
	return f
}

// Words splits each value of a list at white space, since a list in a quoted
// shell variable arrives as one value.
func (f *Flag) Words() *Flag {
	f.words = true
	return f
}

// Pairs lets a file give a list as a mapping. Each entry becomes one value:
// the key, the separator and the entry's value.
func (f *Flag) Pairs(separator string) *Flag {
	f.pairSeparator = separator
	return f
}

// OneOf accepts only the given values, and lists them in the help.
func (f *Flag) OneOf(choices ...string) *Flag {
	f.choices = choices
	return f
}

// Check runs on each value before it is stored. Its error gets the value's
// origin in front.
func (f *Flag) Check(check func(value string) error) *Flag {
	f.checks = append(f.checks, check)
	return f
}

// Min refuses a number below lowest, in the unit that the user writes.
func (f *Flag) Min(lowest float64) *Flag {
	f.bounds.lowest, f.bounds.exclusive = lowest, false
	return f
}

// Max refuses a number above highest, in the unit that the user writes.
func (f *Flag) Max(highest float64) *Flag {
	f.bounds.highest = highest
	return f
}

// Range is Min and Max.
func (f *Flag) Range(lowest, highest float64) *Flag { return f.Min(lowest).Max(highest) }

// Positive refuses zero and below.
func (f *Flag) Positive() *Flag {
	f.bounds.lowest, f.bounds.exclusive = 0, true
	return f
}

// claim reports whether a variable or a file's key may set the flag, which it
// may unless an earlier source has.
func (s *Set) claim(f *Flag, origin string) bool {
	if f.origin != "" {
		s.overridden = append(s.overridden, origin+" is overridden by "+f.origin)
		return false
	}
	f.origin = origin
	return true
}

// assignText stores the text of a variable or of a file's entry. A list has a
// value on each line.
func (f *Flag) assignText(origin, text string) error {
	text = strings.TrimSpace(text)
	if f.arity != manyValues || text == "" {
		return f.assign(origin, text)
	}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		if err := f.assign(origin, line); err != nil {
			return err
		}
	}
	return nil
}

// assign checks and stores one value. Every source of values goes through it.
func (f *Flag) assign(origin, value string) error {
	if f.secret && strings.TrimSpace(value) == "" {
		return Usagef("%s is empty; give a value, or leave it out", origin)
	}
	values := []string{value}
	if f.words {
		values = strings.Fields(value)
	}
	for _, value := range values {
		if err := f.accept(value); err != nil {
			return Usagef("%s: %w", origin, err)
		}
		f.values++
	}
	return nil
}

func (f *Flag) accept(value string) error {
	for _, check := range f.checks {
		if err := check(value); err != nil {
			return err
		}
	}
	if len(f.choices) == 0 || slices.Contains(f.choices, value) {
		return f.store(value)
	}
	all := strings.Join(f.choices, ", ")
	if near, ok := Nearest(value, f.choices); ok {
		return fmt.Errorf("%s is not a choice; did you mean %s? The choices are %s", Quote(value), near, all)
	}
	return fmt.Errorf("%s is not a choice; give one of %s", Quote(value), all)
}
