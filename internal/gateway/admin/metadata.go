package admin

import (
	"maps"
	"strconv"

	"github.com/valyala/fastjson"

	"github.com/warmpath/warmpath/internal/fleet"
)

// sglang_router shows these settings of a worker's among its labels.
var reportedSettings = []string{
	"model_path", "served_model_name", "tp_size", "dp_size", "load_balance_method", "disaggregation_mode", "model_type", "architectures",
}

// metadataOf puts what the operator said of a worker over what it says of itself.
func metadataOf(member fleet.Member) map[string]string {
	metadata := map[string]string{}
	if member.Info != nil {
		for _, report := range [][]byte{member.Info.ServerInfo, member.Info.ModelInfo} {
			settings, _ := fastjson.ParseBytes(report) // nil has no members
			for _, name := range reportedSettings {
				switch value := settings.Get(name); {
				case value == nil || value.Type() == fastjson.TypeNull:
				case value.Type() == fastjson.TypeString:
					metadata[name] = string(value.GetStringBytes())
				default:
					metadata[name] = value.String()
				}
			}
		}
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
