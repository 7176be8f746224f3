package experiments

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A setup is what the tests of a series share.
type setup struct {
	Workload string `json:"workload"`
	Workers  int    `json:"workers"`
	// The load is a sine between these, in requests a second. Each test starts at a random time of day.
	TroughRate float64 `json:"trough_rate"`
	PeakRate   float64 `json:"peak_rate"`
	DaySecs    float64 `json:"day_secs"`
	// WarmUpSecs of traffic come before a test, under its control.
	WarmUpSecs float64 `json:"warm_up_secs"`

	PeriodSecs  float64 `json:"period_secs"`
	WashoutSecs float64 `json:"washout_secs"`
	Pairs       int     `json:"pairs"`
	TTFTSLOSecs float64 `json:"ttft_slo_secs"`
}

// shortDay lasts as long as its test. A real day is too long to simulate hundreds of times.
func shortDay() setup {
	const period, pairs = 180, 12
	workload := replay.Agents()
	return setup{
		Workload: workload.Name, Workers: 4, TroughRate: 1.2, PeakRate: 3.6, DaySecs: 2 * pairs * period, WarmUpSecs: 300,
		PeriodSecs: period, WashoutSecs: period / 3, Pairs: pairs, TTFTSLOSecs: workload.Limits.FirstToken.Seconds(),
	}
}

// onRealDay is the same traffic over 24 hours, for a test with the router's defaults.
func (s setup) onRealDay() setup {
	d := experiment.DefaultSettings()
	s.DaySecs, s.PeriodSecs, s.WashoutSecs, s.Pairs, s.TTFTSLOSecs = 24*60*60, d.PeriodSecs, d.WashoutSecs, d.Pairs, d.TTFTSLOSecs
	return s
}

// halved peaks, by default, at round_robin's goodput.
func (s setup) halved() setup {
	s.TroughRate, s.PeakRate = s.TroughRate/2, s.PeakRate/2
	return s
}

func (s setup) String() string {
	text := fmt.Sprintf("%g h, %.3g to %.3g a second", s.DaySecs/3600, s.TroughRate, s.PeakRate)
	if name := s.workload().Name; name != replay.Agents().Name {
		text += ", `" + name + "`"
	}
	return text
}

func (s setup) workload() replay.Workload {
	if rag := replay.RAG(); s.Workload == rag.Name {
		return rag
	}
	return replay.Agents()
}

func (s setup) settings(control, candidate string) experiment.Settings {
	settings := experiment.DefaultSettings()
	settings.Control, settings.Candidate = control, candidate
	settings.PeriodSecs, settings.WashoutSecs, settings.Pairs, settings.TTFTSLOSecs = s.PeriodSecs, s.WashoutSecs, s.Pairs, s.TTFTSLOSecs
	return settings
}

// sessions thins traffic at the peak rate down to the day's curve, for a test of this many periods.
func (s setup) sessions(seed uint64, periods int) []replay.Session {
	// A little more than the test, for its last requests to have company.
	length := s.WarmUpSecs + s.PeriodSecs*float64(periods+1)
	random := rand.New(rand.NewPCG(seed, 0))
	timeOfDay := random.Float64()
	atPeak := s.workload().Traffic(int(1.2*s.PeakRate*length))(s.PeakRate, s.Workers, seed)
	return slices.DeleteFunc(atPeak, func(session replay.Session) bool {
		height := (1 + math.Sin(2*math.Pi*(timeOfDay+session.Start.Seconds()/s.DaySecs))) / 2
		return random.Float64()*s.PeakRate > s.TroughRate+height*(s.PeakRate-s.TroughRate)
	})
}

func (s setup) start() time.Duration { return time.Duration(s.WarmUpSecs * float64(time.Second)) }
