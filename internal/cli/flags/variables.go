package flags

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// For each Service in a pod's namespace, Kubernetes sets variables named after
// it. One named like the program, or with its name in front, shares the prefix.
var serviceLink = regexp.MustCompile(`^\w+(_SERVICE_(HOST|PORT(_\w+)?)=|_PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|_PORT=(tcp|udp|sctp)://)`)

// ReadVariables fills the flags that are still unset from environ, which is in
// the form of os.Environ. With the prefix APP_, --log-level is APP_LOG_LEVEL.
// An empty variable counts as unset, unless it is a secret's.
//
// A variable that has the prefix but names no flag gets a warning, not an
// error, since other programs share the environment.
func (s *Set) ReadVariables(prefix string, environ []string) (warnings []string, err error) {
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		variable, text, _ := strings.Cut(entry, "=")
		suffix, ours := strings.CutPrefix(variable, prefix)
		if !ours || serviceLink.MatchString(entry) {
			continue
		}
		name := fold(suffix)
		f, known := s.byName[name]
		switch why, refused := s.refusalOf(name); {
		case strings.TrimSpace(text) == "" && (!known || !f.secret):
		case !known && refused:
			return nil, Usagef("%s: %s", plain(variable), why)
		case !known:
			warnings = append(warnings, s.unknownVariable(prefix, suffix))
		case s.claim(f, plain(variable)):
			if err := f.assignText(f.origin, text); err != nil {
				return nil, err
			}
		}
	}
	return warnings, nil
}

func (s *Set) unknownVariable(prefix, suffix string) string {
	fix := "remove it"
	if near, ok := s.nearestName(suffix); ok {
		fix = "did you mean " + prefix + strings.ToUpper(strings.ReplaceAll(near, "-", "_")) + "?"
	}
	return fmt.Sprintf("%s has no effect because it names no flag; %s", plain(prefix+suffix), fix)
}
