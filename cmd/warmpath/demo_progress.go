package main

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

// progress shows how many of some requests are done: as a bar on a terminal,
// else as a line at each fifth. It is safe for concurrent use.
type progress struct {
	out      io.Writer
	terminal bool
	total    int

	mu      sync.Mutex
	done    int
	showing bool // a bar is on the last line
}

func newProgress(out io.Writer, total int) *progress {
	file, isFile := out.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &progress{out: out, terminal: terminal, total: max(1, total)}
}

func (p *progress) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.showing = p.terminal
	p.drawBar()
}

func (p *progress) step() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done++
	reached := func(parts int) bool { return p.done*parts/p.total != (p.done-1)*parts/p.total }
	switch {
	case p.terminal && reached(100):
		p.drawBar()
	case !p.terminal && reached(5):
		fmt.Fprintf(p.out, "%3d%%  %d of %d requests\n", p.done*100/p.total, p.done, p.total)
	}
}

func (p *progress) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.terminal {
		fmt.Fprint(p.out, eraseLine)
	} else {
		fmt.Fprintln(p.out)
	}
	p.showing = false
}

// Write puts whole lines, such as a log's, above the bar.
func (p *progress) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.showing {
		fmt.Fprint(p.out, eraseLine)
	}
	defer p.drawBar()
	return p.out.Write(lines)
}

func (p *progress) drawBar() {
	if !p.showing {
		return
	}
	filled := min(p.done, p.total) * progressBarCells / p.total
	fmt.Fprintf(p.out, "%s[%s%s] %3d%%", eraseLine,
		strings.Repeat("#", filled), strings.Repeat(".", progressBarCells-filled), p.done*100/p.total)
}
