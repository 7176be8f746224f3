package contest

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/report"
)

// writePlot draws the closed loops in an image beside the results.
func (s *suite) writePlot(file *harness.File) error {
	best := report.File{Runs: s.bestOnLoops()}
	if len(best.Runs) == 0 {
		return nil
	}
	var image bytes.Buffer
	if err := best.WriteLoopSVG(&image, "Answers a second (simulated workers)", "Coding agents at once",
		fmt.Sprintf("The released routers over HTTP, on %d simulated workers whose caches hold about %d agents.", schedules[swe].workers, agentsThatFit),
		"warmpath has default flags and no session ids. The others have session ids and their best settings."); err != nil {
		return err
	}
	return report.ReplaceFile(strings.TrimSuffix(file.Path(), filepath.Ext(file.Path()))+".svg", image.Bytes())
}

// bestOnLoops has, under each router's name, the runs of whichever of its settings did best at each size.
func (s *suite) bestOnLoops() (runs []report.Run) {
	for _, router := range routers {
		names := s.namesOf(router)
		if router == ours.router {
			names = []string{ours.name}
		}
		for _, size := range s.loopSizes() {
			var best series
			for _, name := range names {
				if own := s.series(name, swe).withClients(size); len(own) > 0 && (best == nil || own.mean(answers) > best.mean(answers)) {
					best = own
				}
			}
			for _, run := range best {
				run.Name = router.Name
				runs = append(runs, run)
			}
		}
	}
	return runs
}
