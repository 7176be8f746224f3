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

// Skim is the function of that name, for a fleet with these names.
func (n Names) Skim(route Route, body []byte) Request {
	w := newWorkspace()
	defer w.release()
	w.names = n
	request, _ := w.skim(route, body) // the worker is the judge of what is valid
	return request
}

// SetNames takes effect for later calls of Read.
func (r *Reader) SetNames(names Names) { r.names.Store(&names) }
