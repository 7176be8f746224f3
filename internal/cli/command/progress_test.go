package command

import (
	"fmt"
	"strings"
	"testing"
)

func TestProgressBarStaysBelowTheLog(t *testing.T) {
	var screen strings.Builder
	bar := &Progress{out: &screen, Terminal: true, total: 2}
	bar.Begin()
	bar.Step()
	fmt.Fprintln(bar, "a warning")
	bar.End()
	empty, half := "["+strings.Repeat(".", 30)+"]   0%", "["+strings.Repeat("#", 15)+strings.Repeat(".", 15)+"]  50%"
	if want := strings.Join([]string{"", empty, half, "a warning\n", half, ""}, eraseLine); screen.String() != want {
		t.Errorf("got  %q\nwant %q", screen.String(), want)
	}
}
