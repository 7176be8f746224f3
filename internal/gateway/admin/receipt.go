package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
)

// onlyShown are the fields that GET /workers repeats and placement never reads.
var onlyShown = []string{"priority", "cost"}

// A receipt answers a change of the fleet, and names the parts of it that have no effect.
type receipt struct {
	workerID string
	message  string
	ignored  []string
}

func (r *receipt) ignore(why string, names ...string) {
	if len(names) > 0 {
		r.ignored = append(r.ignored, names...)
		r.message += fmt.Sprintf(" Ignored, since %s: %s.", why, strings.Join(names, ", "))
	}
}

func (r *receipt) noteOnlyShown(given []string) {
	shown := slices.DeleteFunc(slices.Clone(onlyShown), func(name string) bool { return !slices.Contains(given, name) })
	if len(shown) > 0 {
		r.message += fmt.Sprintf(" Only shown, with no effect on placement: %s.", strings.Join(shown, ", "))
	}
}

// send adds the receipt to the route's own fields.
func (r *receipt) send(w http.ResponseWriter, reply object) {
	reply["status"], reply["worker_id"], reply["message"] = "accepted", r.workerID, r.message
	if len(r.ignored) > 0 {
		reply["ignored"] = slices.Sorted(slices.Values(r.ignored))
	}
	jsonreply.Write(w, http.StatusAccepted, reply)
}
