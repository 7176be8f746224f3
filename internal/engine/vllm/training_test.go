package vllm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

func TestCommandsAndTheirEffects(t *testing.T) {
	for _, test := range []struct {
		route, query, body string
		want               string
		effect             engine.Effect
	}{
		{"pause_generation", "", "", "pause?mode=abort&clear_cache=false", engine.Effect{Begins: engine.Paused}},
		{"pause_generation", "", `{"mode":"in_place"}`, "pause?mode=keep&clear_cache=false", engine.Effect{Begins: engine.Paused}},
		{"pause_generation", "", `{"mode":"retract"}`, "pause?mode=keep&clear_cache=true", engine.Effect{Begins: engine.Paused, Empties: true}},
		{"pause", "mode=wait", "", "pause?mode=wait", engine.Effect{Begins: engine.Paused, Empties: true}},
		{"continue_generation", "", "{}", "resume?", engine.Effect{Ends: engine.Paused | engine.Loading}},
		{"wake_up", "tags=weights", "", "wake_up?tags=weights", engine.Effect{Ends: engine.WeightsReleased}},
		{"wake_up", "", "", "wake_up?", engine.Effect{Ends: engine.Released}},
		{"pause_generation", "", `{"mode":"soon"}`, "", engine.Effect{}},
		{"update_weights_from_disk", "", "{}", "", engine.Effect{}},
	} {
		command, effect, err := Engine{}.Interpret(engine.Command{Route: test.route, Query: test.query, Body: []byte(test.body)})
		got := command.Route + "?" + command.Query
		if err != nil {
			got = ""
		}
		if got != test.want || effect != test.effect {
			t.Errorf("%s?%s %s: got %q with %+v, want %q with %+v", test.route, test.query, test.body, got, effect, test.want, test.effect)
		}
	}
}

func TestWhichHaltsHaveEnded(t *testing.T) {
	for name, test := range map[string]struct {
		paused, sleeping bool
		want             engine.Halts
	}{
		"paused":                      {true, true, 0},
		"resumed with its memory out": {false, true, engine.Paused},
		"awake":                       {false, false, engine.Paused | engine.Released},
	} {
		worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{%q:%v}`, r.URL.Path[1:], map[string]bool{"/is_paused": test.paused, "/is_sleeping": test.sleeping}[r.URL.Path])
		}))
		if got, err := (Engine{}).Ended(t.Context(), engine.Endpoint{URL: worker.URL}); got != test.want || err != nil {
			t.Errorf("%s: got %04b, %v; want %04b", name, got, err, test.want)
		}
		worker.Close()
	}
}
