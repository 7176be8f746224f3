package scaling

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestTheRateSwingsThreefold(t *testing.T) {
	var rates [hours + 1]float64
	for _, session := range newDay(harness.Generated(replay.RAG()), 30, 2*time.Minute, 1).sessions {
		rates[session.Start/(2*time.Minute)] += 1.0 / 120
	}
	if low, high := rates[0], rates[peakHour]; low < 9 || low > 11 || high < 28 || high > 32 {
		t.Errorf("the rates are %.1f, want them to run from 10 to 30", rates)
	}
}

func TestTheScalerHasTheChartsDefaults(t *testing.T) {
	values, err := os.ReadFile("../../deploy/helm/warmpath/values.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]float64{
		"threshold": chartScaler.Threshold, "averageSeconds": chartScaler.Average.Seconds(), "scaleDownWindowSeconds": chartScaler.ScaleDownWindow.Seconds(),
	} {
		if line := fmt.Sprintf("\n  %s: %g\n", name, value); !strings.Contains(string(values), line) {
			t.Errorf("values.yaml lacks %q", line)
		}
	}
}

func TestTheTargetIsMissedJustBeyondItsBounds(t *testing.T) {
	for _, test := range []struct {
		within, workers float64
		met             bool
	}{{0.9, 6, true}, {0.899, 6, false}, {0.9, 6.01, false}} {
		o := outcome{Within: []float64{1, test.within}, Workers: []float64{test.workers}}
		var printed strings.Builder
		(&suite{Days: []result{{PeakWorkers: 8, Needed: o, Queue: o}}}).Print(&harness.Page{Writer: &printed})
		if strings.Contains(printed.String(), "missed") == test.met {
			t.Errorf("want met to be %t:\n%s", test.met, &printed)
		}
	}
}
