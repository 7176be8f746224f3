// Package scaling answers GET /warmpath/scaling: how many workers each model needs and why, and which to remove first.
package scaling

import (
	"math"
	"net/http"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const version = 1

type reply struct {
	Version int     `json:"version"`
	Models  []model `json:"models"`
}

type model struct {
	Model     string             `json:"model"`
	Role      string             `json:"role"`
	Available int                `json:"workers_available"`
	Needed    float64            `json:"workers_needed"`
	Parts     map[string]float64 `json:"parts"`
	Waiting   map[string]waiting `json:"waiting"`
	Cheapest  *removal           `json:"cheapest_to_remove"`
}

type waiting struct {
	Requests    int     `json:"requests"`
	PrefillSecs float64 `json:"prefill_secs"`
}

type removal struct {
	URL      string  `json:"url"`
	CostSecs float64 `json:"cost_secs"`
}

// A Handler serves the demands that it returns.
type Handler func() []record.Demand

func (demands Handler) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	answer := reply{Version: version, Models: []model{}}
	for _, d := range demands() {
		described := model{
			Model: d.Model, Role: d.Role.String(), Available: d.Servers, Needed: rounded(d.Workers),
			Parts: map[string]float64{
				"prefill": rounded(d.Prefill), "decode": rounded(d.Decode), "compute": rounded(d.Compute),
				"contexts": rounded(d.Contexts), "backlog": rounded(d.Backlog),
			},
			Waiting: map[string]waiting{
				"router":  {d.InRouter.Requests, rounded(d.InRouter.PrefillSeconds)},
				"workers": {d.OnWorkers.Requests, rounded(d.OnWorkers.PrefillSeconds)},
			},
		}
		if d.Cheapest != "" {
			described.Cheapest = &removal{d.Cheapest, rounded(d.RemovalSeconds)}
		}
		answer.Models = append(answer.Models, described)
	}
	jsonreply.Write(w, http.StatusOK, answer)
}

func rounded(value float64) float64 { return math.Round(value*1000) / 1000 }
