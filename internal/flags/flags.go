// Package flags reads a command line the way Python's argparse does, so that
// one written for sglang_router works unchanged. It checks each value alone
// and leaves rules between flags to the caller. A Set is not safe for
// concurrent use.
package flags

import (
	"errors"
	"fmt"
)

// ErrHelp is what Parse returns after it has printed the help.
var ErrHelp = errors.New("help was printed")

// ErrUsage matches, under errors.Is, every mistake in a command line.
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
	given             bool
	values            int // stored so far
}

// Set is the flags of one command.
type Set struct {
	command, summary string
	group            string
	flags            []*Flag
	byName           map[string]*Flag
}

// New returns an empty Set. The command and the summary head its help.
func New(command, summary string) *Set {
	return &Set{command: command, summary: summary, group: "Flags", byName: map[string]*Flag{}}
}

// Group puts the flags declared after it under a heading in the help.
func (s *Set) Group(title string) { s.group = title }

// Given reports whether the flag was set, even if to its default.
func (s *Set) Given(name string) bool {
	f, ok := s.byName[name]
	if !ok {
		panic("flags: --" + name + " is not declared")
	}
	return f.given
}

// Info describes a flag as the help shows it.
type Info struct {
	Name, Group string
	// Default is empty when the help shows none.
	Default string
}

// All describes the flags in the order of their declaration.
func (s *Set) All() []Info {
	infos := make([]Info, len(s.flags))
	for i, f := range s.flags {
		infos[i] = Info{Name: f.name, Group: f.group, Default: f.defaultText}
	}
	return infos
}

func (s *Set) declare(f *Flag) *Flag {
	if _, taken := s.byName[f.name]; taken || f.name == helpName {
		panic("flags: --" + f.name + " is declared twice")
	}
	f.group = s.group
	s.flags = append(s.flags, f)
	s.byName[f.name] = f
	return f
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

// OneOf accepts only the given values, and lists them in the help.
func (f *Flag) OneOf(choices ...string) *Flag {
	f.choices = choices
	return f
}

// Check runs on each value before it is stored. Its error gets the flag's name
// in front.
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

// assign checks and stores one value. Every source of values goes through it.
func (f *Flag) assign(value string) error {
	if err := f.accept(value); err != nil {
		return Usagef("--%s: %w", f.name, err)
	}
	f.given = true
	f.values++
	return nil
}

func (f *Flag) accept(value string) error {
	if err := checkChoice(value, f.choices); err != nil {
		return err
	}
	for _, check := range f.checks {
		if err := check(value); err != nil {
			return err
		}
	}
	return f.store(value)
}
