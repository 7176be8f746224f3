package chattemplate

import (
	"cmp"
	"errors"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// Some real templates take time quadratic in the number of messages. A render
// may take baseSteps, and one more for each inputBytesPerStep of its input.
// A step is one round of a loop, one macro call, or bytesPerStep copied.
const (
	baseSteps         = 200_000
	inputBytesPerStep = 4
	bytesPerStep      = 256
	bytesPerItem      = 32 // of a list that is copied

	// A value of the input counts as much as the shortest JSON for a member.
	bytesPerValue = 8

	maxInputValues = 400_000
	maxOutputBytes = 64 << 20
	maxCallDepth   = 200

	// Steps miss work such as searching a long string in each round of a loop.
	// The clock catches that. It allows some fifty times what a step takes, so
	// that the outcome does not depend on how busy the machine is.
	timePerStep    = 20 * time.Microsecond
	chargesPerLook = 32
)

// ErrTooMuchWork says that a render was stopped at one of its bounds.
var ErrTooMuchWork = errors.New("the chat takes too much work to render")

// Limits are a caller's own bounds on one render. The zero value adds none.
type Limits struct {
	// Stop is asked now and then, and true ends the render.
	Stop func() bool
	// OutputBytes bounds the output, and each text or list that is made on the way.
	OutputBytes int
	// CopiedValues bounds the inputs of a chat that the library must render, since it copies them all.
	CopiedValues int
}

func (l Limits) outputBytes() int { return cmp.Or(l.OutputBytes, maxOutputBytes) }

type meter struct {
	limits Limits

	inputBytes, inputValues int

	bytesLeft int // steps too are counted in bytes
	charges   int
	depth     int
	deadline  time.Time
}

// measure counts an input, as far as maxInputValues.
func (m *meter) measure(v *pyjson.Value) {
	m.inputBytes += len(v.Key) + len(v.Text)
	m.inputValues++
	for i := 0; i < len(v.Items) && m.inputValues <= maxInputValues; i++ {
		m.measure(&v.Items[i])
	}
}

func (m *meter) start() error {
	if m.inputValues > maxInputValues || m.inputBytes > maxOutputBytes {
		return ErrTooMuchWork
	}
	steps := baseSteps + (m.inputBytes+m.inputValues*bytesPerValue)/inputBytesPerStep
	m.bytesLeft = steps * bytesPerStep
	m.deadline = time.Now().Add(time.Duration(steps) * timePerStep)
	return nil
}

func (m *meter) charge(bytes int) error {
	m.bytesLeft -= bytes
	m.charges++
	if m.bytesLeft < 0 || m.charges%chargesPerLook == 0 && (time.Now().After(m.deadline) || m.limits.Stop != nil && m.limits.Stop()) {
		return ErrTooMuchWork
	}
	return nil
}

func (m *meter) enter() error {
	if m.depth++; m.depth > maxCallDepth {
		return ErrTooMuchWork
	}
	return m.charge(bytesPerStep)
}
