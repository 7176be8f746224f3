package admin

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/internal/fleet"
)

// These settings of a worker's are shown among its labels.
var reportedSettings = []string{
	"model_path", "served_model_name", "tp_size", "dp_size", "load_balance_method", "disaggregation_mode", "model_type", "architectures",
}

// metadataOf merges the worker's own settings with the operator's labels, which win.
func metadataOf(member fleet.Member) map[string]string {
	metadata := map[string]string{}
	if member.Info != nil {
		member.Info.Settings(func(name, value string) {
			if value == "null" || !slices.Contains(reportedSettings, name) {
				return
			}
			_ = json.Unmarshal([]byte(value), &value) // a value that is not a string stays JSON
			metadata[name] = value
		})
	}
	maps.Copy(metadata, member.Labels)
	if member.Priority != nil {
		metadata["priority"] = strconv.Itoa(*member.Priority)
	}
	if member.Cost != nil {
		metadata["cost"] = strconv.FormatFloat(*member.Cost, 'f', -1, 64)
	}
	return metadata
}
