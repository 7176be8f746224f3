package experiment

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// A milestone is what the log has said of an experiment.
type milestone struct {
	status Status
	// period is -1 outside the periods.
	period    int
	promotion *Promotion
	cautions  []string
}

// announce returns the lines to log, to be called without the book's lock.
func (b *Book) announce(now time.Time) (news []func(*slog.Logger)) {
	for _, r := range b.runs {
		was, seen := cmp.Or(r.announced, &milestone{period: -1}), r.announced != nil
		is := milestone{r.status(now), -1, r.Promotion, r.Cautions}
		if period, ok := r.periodAt(now); ok && is.status == Running {
			is.period = period
		}
		r.announced = &is
		id, settings := r.ID, r.Settings
		if is.period >= 0 && was.period != is.period {
			arm, pair := string(r.armOf(is.period)), is.period/r.periodsPerPair()+1
			if settings.ComparesGroups() {
				arm = "both"
			}
			news = append(news, func(log *slog.Logger) {
				log.Info("experiment begins a period", "experiment", id, "pair", pair, "pairs", settings.Pairs, "arm", arm)
			})
		}
		for _, caution := range is.cautions {
			if is.status == Running && strings.HasPrefix(caution, controlBroke) && !slices.Contains(was.cautions, caution) {
				news = append(news, func(log *slog.Logger) {
					log.Warn("an experiment's control is doing harm", "experiment", id, "warning", caution)
				})
			}
		}
		if was.status == Running && is.status != Running {
			news = append(news, r.snapshot(now).logEnd)
		}
		if was.promotion != is.promotion && r.promotesPolicy() && (seen || r.promoted()) {
			news = append(news, func(log *slog.Logger) {
				message := "a promoted policy is in force in place of the configured one"
				if is.promotion.Ended {
					message = "a promotion has ended, as another policy was configured or promoted"
				}
				log.Info(message, "experiment", id, "promoted", is.promotion.Policy, "replaces", is.promotion.Replaces)
			})
		}
	}
	return news
}

func (s *snapshot) logEnd(log *slog.Logger) {
	report, write := s.report(), log.Info
	if report.Guardrail != "" {
		write = log.Warn
	}
	write("experiment has ended", "experiment", report.ID, "status", report.Status, "reason", report.Reason)
}
