package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestATroubleIsNamedWithinFifteenSecondsAndClears(t *testing.T) {
	scripted := func(script func(*workertest.Call), workers int) func(*rt.Rig) func() {
		return func(r *rt.Rig) func() {
			for _, w := range r.Workers[:workers] {
				w.Script(script)
			}
			return func() { r.Script(nil) }
		}
	}
	for _, tt := range []struct {
		name  string
		begin func(*rt.Rig) (end func())
		want  diagnosis.TroubleKind
	}{
		{"dead", func(r *rt.Rig) func() { r.Workers[0].Kill(); return r.Workers[0].Restart }, diagnosis.WorkersDown},
		{"frozen", func(r *rt.Rig) func() { return r.Workers[0].Freeze().Open }, diagnosis.WorkersSilent},
		{"refusing with 503", scripted(rt.QueueFull, 1), diagnosis.WorkersRefusing},
		{"refusing with 500", scripted(func(c *workertest.Call) { c.Fail(http.StatusInternalServerError, "broken") }, 1), diagnosis.WorkersRefusing},
		{"the workers' queues are full", scripted(rt.QueueFull, 2), diagnosis.QueueFull},
	} {
		for _, off := range []bool{false, true} {
			if off && tt.want == diagnosis.WorkersRefusing {
				continue // slow, and no different
			}
			t.Run(fmt.Sprintf("%s, diagnosis off %t", tt.name, off), func(t *testing.T) {
				rt.OnFakeTime(t, func(t *testing.T) {
					r, sent := rt.New(t, 2, router.Options{DisableDiagnosis: off}), []<-chan rt.Reply{}
					after := func(seconds int) diagnosis.Verdict {
						for range 2 * seconds {
							sent = append(sent, r.Start(rt.ChatPath, rt.NewChat(rt.Prose(100, len(sent))).Body()))
							time.Sleep(time.Second / 2)
						}
						return readDiagnosed[diagnosis.Verdict](r, "/warmpath/verdict")
					}
					if v := after(5); v.Level == diagnosis.Troubled || strings.Contains(v.Summary, "--disable-diagnosis") != off {
						t.Errorf("before: got %+v", v)
					}
					end := tt.begin(r)
					if v := after(15); v.Level != diagnosis.Troubled || v.Troubles[0].Kind != tt.want {
						t.Errorf("got %+v, want %s", v, tt.want)
					}
					end()
					// An open breaker keeps its worker out for a minute.
					for i := 0; after(5).Level == diagnosis.Troubled; i++ {
						if i >= 2 && tt.want != diagnosis.WorkersRefusing || i == 15 {
							t.Fatalf("%d s after its end: got %+v", 5*i+5, after(0))
						}
					}
					for _, reply := range sent {
						<-reply
					}
				})
			})
		}
	}
}

func TestAdviceNamesOnlyFlagsThatAreOff(t *testing.T) {
	flags := []string{"--mem-fraction-static", "--kv-cache-dtype", "--enable-hierarchical-cache", "--gpu-memory-utilization", "--disable-radix-cache", "--policy"}
	for _, tt := range []struct {
		name string
		info map[string]any
		want string
	}{
		{"default flags", map[string]any{"device": "cuda", "kv_cache_dtype": "auto", "enable_hierarchical_cache": false}, "--mem-fraction-static --kv-cache-dtype --enable-hierarchical-cache"},
		{"both are on", map[string]any{"device": "cuda", "kv_cache_dtype": "fp8_e5m2", "enable_hierarchical_cache": true, "hicache_ratio": 0.01}, "--mem-fraction-static"},
		{"the cache is off", map[string]any{"disable_radix_cache": true}, "--disable-radix-cache"},
	} {
		r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 3500, Info: tt.info})...)
		for i := range 15 {
			askDiagnosed(r, diagnosedText(i%5, 1500), "why?")
		}
		v := readDiagnosed[diagnosis.Verdict](r, "/warmpath/verdict")
		rt.Equal(t, tt.name, v.Title, "The cache is thrashing")
		for _, flag := range flags {
			rt.Equal(t, fmt.Sprintf("%s: %s is in %q", tt.name, flag, v.Advice), strings.Contains(v.Advice, flag), strings.Contains(tt.want, flag))
		}
	}
}
