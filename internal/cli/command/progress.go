package command

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const (
	progressBarCells = 30
	eraseLine        = "\r\x1b[K"
)

// Progress shows how many of some requests are done: as a bar on a terminal,
// else as a line at each fifth. It is safe for concurrent use.
type Progress struct {
	out      io.Writer
	Terminal bool
	total    int

	mu      sync.Mutex
	done    int
	showing bool // a bar is on the last line
}

// NewProgress counts up to total, and shows nothing until Begin.
func NewProgress(out io.Writer, total int) *Progress {
	file, isFile := out.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Progress{out: out, Terminal: terminal, total: max(1, total)}
}

// Begin draws the empty bar.
func (p *Progress) Begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.showing = p.Terminal
	p.drawBar()
}

// Step counts one more as done.
func (p *Progress) Step() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done++
	reached := func(parts int) bool { return p.done*parts/p.total != (p.done-1)*parts/p.total }
	switch {
	case p.Terminal && reached(100):
		p.drawBar()
	case !p.Terminal && reached(5):
		fmt.Fprintf(p.out, "%3d%%  %d of %d requests\n", p.done*100/p.total, p.done, p.total)
	}
}

// End erases the bar.
func (p *Progress) End() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Terminal {
		fmt.Fprint(p.out, eraseLine)
	} else {
		fmt.Fprintln(p.out)
	}
	p.showing = false
}

// Write puts whole lines, such as a log's, above the bar.
func (p *Progress) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.showing {
		fmt.Fprint(p.out, eraseLine)
	}
	defer p.drawBar()
	return p.out.Write(lines)
}

func (p *Progress) drawBar() {
	if !p.showing {
		return
	}
	filled := min(p.done, p.total) * progressBarCells / p.total
	fmt.Fprintf(p.out, "%s[%s%s] %3d%%", eraseLine,
		strings.Repeat("#", filled), strings.Repeat(".", progressBarCells-filled), p.done*100/p.total)
}
