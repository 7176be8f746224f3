package experiment

import "testing"

func TestFiguresAreWrittenAsOnTheDashboard(t *testing.T) {
	equal(t, "a half", FormatShare(13.0/16), "81.3%")
	for secs, want := range map[float64]string{0.00234: "2.3 ms", 0.004: "4 ms", 0.0625: "63 ms", 0.9996: "1 s", 12.34: "12.3 s", 4321: "4320 s"} {
		equal(t, want, FormatLatency(secs), want)
	}
}
