package fleet

import (
	"cmp"
	"slices"

	"github.com/warmpath/warmpath/internal/dispatch"
)

// UnknownModel is sglang_router's name for the model of a worker that gave none.
const UnknownModel = "unknown"

// maxDeparted bounds the names remembered of models that have lost their workers.
const maxDeparted = 1024

// A servedModel is a model's workers and its tokenizer. The first also holds the
// workers whose model is not known, and has no name until one is.
type servedModel struct {
	name    string
	workers *dispatch.Model
	// readings is by group, and never empty.
	readings map[string]*reading
}

func (f *Fleet) addModel(name string) *servedModel {
	model := &servedModel{name: name, workers: dispatch.NewModel(f.settings.Load().Placement), readings: map[string]*reading{"": f.newReading()}}
	f.models = append(f.models, model)
	return model
}

func (f *Fleet) modelFor(m *member) *servedModel {
	name := m.modelName()
	if at := slices.IndexFunc(f.models, func(model *servedModel) bool { return model.name == name }); at >= 0 {
		return f.models[at]
	}
	if len(f.models) == 0 || name != "" && f.models[0].name != "" {
		return f.addModel(name)
	}
	f.models[0].name = cmp.Or(f.models[0].name, name)
	return f.models[0]
}

// arrange drops the models that no worker serves, and publishes the rest.
func (f *Fleet) arrange() {
	if len(f.models) == 0 {
		f.addModel("")
	}
	served := make(map[string]bool)
	for _, m := range f.members {
		served[m.modelName()] = served[m.modelName()] || !m.removed
	}
	for _, model := range f.models {
		if model.name != "" && !served[model.name] && !slices.Contains(f.departed, model.name) {
			f.departed = append(f.departed[max(0, len(f.departed)+1-maxDeparted):], model.name)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(f.models), func(model *servedModel) bool { return model.name == "" || !served[model.name] })
	if len(kept) == 0 {
		// Its tokenizer is likely to suit the next worker.
		kept = append(kept, f.models[0])
		kept[0].name = ""
	}
	for _, model := range f.models {
		if !slices.Contains(kept, model) {
			for _, r := range model.readings {
				r.close()
			}
		}
	}
	f.models = kept
	for _, m := range f.members {
		if !m.removed && !slices.Contains(kept, m.model) {
			m.assign()
		}
	}
	f.arrangeReadings()
	f.publish()
}
