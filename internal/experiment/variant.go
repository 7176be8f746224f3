package experiment

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// maxArmBytes bounds an arm's name, which is stored, sent and logged.
const maxArmBytes = 512

// A Variant is a policy with some settings of its own. Its text is an arm's
// name, such as "cache_aware:max_hold_secs=60,tpot_slo_ms=50".
type Variant struct {
	Policy   string
	Settings map[string]string
}

var settingPattern = regexp.MustCompile(`^([a-z_]+)=([a-z0-9_.+-]+)$`)

// ParseVariant takes text with no "=" for a policy's name, which may have a colon.
func ParseVariant(text string) (Variant, error) {
	at := strings.LastIndexByte(text, ':')
	if at < 0 || !strings.Contains(text[at:], "=") {
		return Variant{Policy: text}, nil
	}
	v := Variant{Policy: text[:at], Settings: make(map[string]string)}
	if len(text) > maxArmBytes {
		return v, invalidf("it is longer than %d bytes; give fewer settings", maxArmBytes)
	}
	for setting := range strings.SplitSeq(strings.ToLower(text[at+1:]), ",") {
		name, value, _ := strings.Cut(setting, "=")
		name, value = strings.ReplaceAll(strings.TrimSpace(name), "-", "_"), strings.TrimSpace(value)
		if !settingPattern.MatchString(name + "=" + value) {
			return v, invalidf("%s is not a setting; write them as in cache_aware:max_hold_secs=60,tpot_slo_ms=50", flags.Quote(setting))
		}
		if _, given := v.Settings[name]; given {
			return v, invalidf("%s is given twice; give it once", name)
		}
		v.Settings[name] = value
	}
	return v, nil
}

func (v Variant) String() string {
	text, separator := v.Policy, ":"
	for _, name := range slices.Sorted(maps.Keys(v.Settings)) {
		text, separator = text+separator+name+"="+v.Settings[name], ","
	}
	return text
}

// resolve returns an arm's name as the router spells it.
func (p *Policies) resolve(field, arm string) (string, error) {
	v, err := ParseVariant(arm)
	if err != nil {
		return "", invalidf("%s: %v", field, err)
	}
	v.Policy, err = resolveName(field, "policy", v.Policy, p.Known)
	switch {
	case err != nil || len(v.Settings) == 0:
		return v.Policy, err
	case p.Check == nil:
		return "", invalidf("%s: a policy takes no settings here; give its name alone", field)
	}
	if err := p.Check(v); err != nil {
		return "", invalidf("%s: %v", field, err)
	}
	return v.String(), nil
}

// has reports whether the router has an arm's policy.
func (p *Policies) has(arm string) bool {
	v, err := ParseVariant(arm)
	return err == nil && slices.Contains(p.Known, v.Policy)
}
