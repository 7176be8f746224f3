package prompt

import "strings"

// Names has every name under which a fleet serves, with the adapter that the name stands for, or "". It never changes.
type Names map[string]string

// Split divides "base:adapter". A name that is served, such as s3://bucket/model, keeps its colons.
func (n Names) Split(name string) (base, adapter string) {
	base, adapter, _ = strings.Cut(name, ":")
	for end := len(name); end > len(base); end = strings.LastIndexByte(name[:end], ':') {
		if _, served := n[name[:end]]; served {
			base, adapter = name[:end], strings.TrimPrefix(name[end:], ":")
			break
		}
	}
	return strings.TrimSpace(base), strings.TrimSpace(adapter)
}
