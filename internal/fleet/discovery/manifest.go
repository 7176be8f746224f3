package discovery

import (
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	manifestVersion = 1
	manifestExample = `{"workers": [{"url": "http://host:port"}]}`
)

// Roles has the values of worker_type, in lower case.
var Roles = map[string]record.Role{"": record.Regular, "regular": record.Regular, "prefill": record.Prefill, "decode": record.Decode}

// A manifest is what a discovery file says, in SMG's format.
type manifest struct {
	workers []Worker
	// unusedField names a field in the file that only other engines need, if there is one.
	unusedField string
}

// parseManifest takes all of a file or none, so that a misspelled field cannot
// drop a worker. Its errors start with "line:column:" and quote nothing from
// the file, since a key may be anywhere in it.
func parseManifest(contents []byte) (manifest, error) {
	root, err := parseJSON(contents)
	if err != nil {
		return manifest{}, err
	}
	fields, err := root.fields("the file", manifestExample)
	if err != nil {
		return manifest{}, err
	}
	// The version comes first, because a later one may have other fields.
	if given, ok := fields["version"]; ok {
		var version int
		if given.decode(&version) != nil || version != manifestVersion {
			return manifest{}, given.errorf(`"version" must be %d, without quotes or a point; a later format needs a later router`, manifestVersion)
		}
	}
	if err := onlyKnown(fields, "version", "workers"); err != nil {
		return manifest{}, err
	}
	list, ok := fields["workers"]
	if !ok {
		return manifest{}, root.errorf(`"workers" is missing; write %s, or {"workers": []} for none`, manifestExample)
	}
	if list.first() != '[' {
		return manifest{}, list.errorf(`"workers" is not a list; write %s`, manifestExample)
	}
	return parseWorkers(list)
}

func parseWorkers(list jsonValue) (manifest, error) {
	m := manifest{workers: []Worker{}}
	byAddress := make(map[string]jsonValue)
	for _, entry := range list.children() {
		worker, err := m.parseWorker(entry)
		if err != nil {
			return manifest{}, err
		}
		address := strings.ToLower(strings.TrimRight(worker.URL, "/"))
		if earlier, repeated := byAddress[address]; repeated {
			return manifest{}, entry.errorf("this worker has the url of the one at %s; list it once", earlier.position())
		}
		byAddress[address] = entry
		m.workers = append(m.workers, worker)
	}
	return m, nil
}

func (m *manifest) parseWorker(entry jsonValue) (w Worker, err error) {
	fields, err := entry.fields("a worker", `{"url": "http://host:port"}`)
	if err != nil {
		return w, err
	}
	var id, role, unused string
	const quoted = "text in quotes"
	table := []struct {
		name string
		into any
		want string
	}{
		{"url", &w.URL, quoted},
		{"worker_type", &role, quoted},
		{"bootstrap_port", &w.BootstrapPort, "a number from 1 to 65535"},
		{"model_id", &w.Model, quoted},
		{"api_key", &w.Key, quoted},
		{"admin_api_key", &w.AdminKey, quoted},
		{"labels", &w.Labels, `an object such as {"zone": "a"}`},
		{"id", &id, quoted},
		{"kv_connector", &unused, quoted},
		{"kv_role", &unused, quoted},
		{"kv_engine_id", &unused, quoted},
	}
	var names []string
	for _, field := range table {
		names = append(names, field.name)
		if value, given := fields[field.name]; given {
			if value.decode(field.into) != nil {
				return w, value.errorf("%q must be %s", field.name, field.want)
			}
			if field.into == &unused {
				m.unusedField = field.name
			}
		}
	}
	if err := onlyKnown(fields, names...); err != nil {
		return w, err
	}

	w.URL = strings.TrimSpace(w.URL)
	if w.URL == "" {
		return w, entry.errorf(`this worker has no "url"; add one such as "http://host:port"`)
	}
	if !strings.Contains(w.URL, "://") {
		w.URL = "http://" + w.URL
	}
	var known bool
	w.Role, known = Roles[strings.ToLower(strings.TrimSpace(role))]
	if !known {
		return w, fields["worker_type"].errorf(`"worker_type" must be regular, prefill or decode`)
	}
	switch port, given := fields["bootstrap_port"]; {
	case given && (w.BootstrapPort < 1 || w.BootstrapPort > maxPort):
		return w, port.errorf(`"bootstrap_port" must be a number from 1 to %d`, maxPort)
	case given && w.Role != record.Prefill:
		return w, port.errorf(`only a prefill worker has a "bootstrap_port"; remove it, or add "worker_type": "prefill"`)
	}
	for _, key := range [][2]string{{"api_key", w.Key}, {"admin_api_key", w.AdminKey}} {
		if value, given := fields[key[0]]; given {
			if err := keys.Check(key[1]); err != nil {
				return w, value.errorf("%w", err)
			}
		}
	}
	if id != "" {
		labels := map[string]string{"id": id}
		maps.Copy(labels, w.Labels)
		w.Labels = labels
	}
	return w, nil
}

// onlyKnown refuses the first field in the file that has none of these names.
func onlyKnown(fields map[string]jsonValue, names ...string) error {
	var unknown []jsonValue
	for name, value := range fields {
		if !slices.Contains(names, name) {
			unknown = append(unknown, value)
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	first := slices.MinFunc(unknown, func(a, b jsonValue) int { return a.start - b.start })
	return first.errorf("this value's field is unknown; the fields here are %s", strings.Join(names, ", "))
}
