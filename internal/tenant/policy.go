// Package tenant says what each tenant may have, and counts what it takes.
// All methods are safe for concurrent use.
package tenant

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// MaxLimit keeps sums of limits exact.
const MaxLimit = 1 << 40

// Spec is router.TenantPolicy, which has the meaning of each field.
type Spec struct {
	Class, MaxClass                             string
	TokensPerMinute, RequestsPerMinute, MaxOpen int64
}

// A Policy is what one tenant may have.
type Policy struct {
	Class, MaxClass record.Class
	Limits
}

// Limits of zero are none.
type Limits struct{ TokensPerMinute, RequestsPerMinute, MaxOpen int64 }

// Policies has every tenant's. It never changes.
type Policies struct {
	fallback Policy
	byID     map[string]Policy
}

// NewPolicies fills in what each tenant's spec leaves out from the fallback.
func NewPolicies(fallback Spec, byID map[string]Spec) (_ Policies, err error) {
	p := Policies{byID: make(map[string]Policy, len(byID))}
	p.fallback, err = fallback.over(Policy{MaxClass: record.ClassInteractive})
	if err != nil {
		return p, fmt.Errorf("the default for tenants: %w", err)
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		p.byID[id], err = byID[id].over(p.fallback)
		if err != nil {
			return p, fmt.Errorf("the tenant %q: %w", id, err)
		}
	}
	return p, nil
}

// Of takes "" for a caller that is no tenant.
func (p *Policies) Of(id string) Policy {
	if policy, listed := p.byID[id]; listed {
		return policy
	}
	return p.fallback
}

// CheckClass refuses a name in the configuration that is no class.
func CheckClass(name string) error {
	if _, known := record.ParseClass(name); !known {
		return fmt.Errorf("%.40q is not a class; give one of %s", name, strings.Join(record.ClassNames[:], ", "))
	}
	return nil
}

func (s Spec) over(p Policy) (Policy, error) {
	// A tenant that is put in a class stays there, unless it is also given a ceiling.
	for _, given := range []struct {
		name string
		into *record.Class
	}{{s.Class, &p.Class}, {cmp.Or(s.MaxClass, s.Class), &p.MaxClass}} {
		if given.name == "" {
			continue
		}
		if err := CheckClass(given.name); err != nil {
			return p, err
		}
		*given.into, _ = record.ParseClass(given.name)
	}
	if s.Class != "" && p.Class > p.MaxClass {
		return p, fmt.Errorf("its class %v is above its ceiling %v; raise the ceiling", p.Class, p.MaxClass)
	}
	p.Class = min(p.Class, p.MaxClass)
	if max(s.TokensPerMinute, s.RequestsPerMinute, s.MaxOpen) > MaxLimit {
		return p, fmt.Errorf("a limit is over %d; give a negative one for none", int64(MaxLimit))
	}
	p.Limits = Limits{
		max(0, cmp.Or(s.TokensPerMinute, p.TokensPerMinute)), max(0, cmp.Or(s.RequestsPerMinute, p.RequestsPerMinute)), max(0, cmp.Or(s.MaxOpen, p.MaxOpen)),
	}
	return p, nil
}

// ClassOf takes the name of a class from a header, else OpenAI's service tier. Either may be empty.
func (p *Policy) ClassOf(claimed, serviceTier string) record.Class {
	class := p.Class
	switch {
	case claimed != "":
		class, _ = record.ParseClass(claimed)
	case serviceTier == "flex":
		class = record.ClassBulk
	case serviceTier == "priority":
		class = record.ClassInteractive
	}
	return min(class, p.MaxClass)
}
