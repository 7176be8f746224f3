package chattemplate

import (
	"cmp"
	"errors"
	"math"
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

	// Steps do not count work such as searching a long string in each round of a loop,
	// so there is a deadline too. It allows some fifty times what a step takes, so that
	// the outcome does not depend on how busy the machine is.
	timePerStep          = 20 * time.Microsecond
	chargesPerClockCheck = 32
)

// ErrTooMuchWork says that a render was stopped at one of its bounds.
var ErrTooMuchWork = errors.New("the chat takes too much work to render")

// Limits are a caller's own bounds on one render. The zero value adds none.
type Limits struct {
	// Stop is called periodically. If it returns true, the render ends.
	Stop func() bool
	// OutputBytes bounds the output, and each text or list that is made on the way.
	OutputBytes int
	// CopyBytes bounds the library's copy of the variables.
	CopyBytes int
}

func (l Limits) outputBytes() int { return cmp.Or(l.OutputBytes, maxOutputBytes) }

// A meter counts the work of one render.
type meter struct {
	limits Limits

	inputBytes, inputValues, copyBytes int

	bytesLeft int // steps too are counted in bytes
	charges   int
	depth     int
	deadline  time.Time
}

// measure counts an input. It stops early once there are too many values.
func (m *meter) measure(v *pyjson.Value) {
	m.inputBytes += len(v.Key) + len(v.Text)
	m.inputValues++
	m.copyBytes += copyBytes(v)
	for i := 0; i < len(v.Items) && m.inputValues <= maxInputValues; i++ {
		m.measure(&v.Items[i])
	}
}

// start sets the budget by the inputs that were measured.
func (m *meter) start() error {
	maxCopyBytes := cmp.Or(m.limits.CopyBytes, math.MaxInt)
	if m.inputValues > maxInputValues || m.inputBytes > maxOutputBytes || m.copyBytes > maxCopyBytes {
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
	if m.bytesLeft < 0 || m.charges%chargesPerClockCheck == 0 && m.mustStop() {
		return ErrTooMuchWork
	}
	return nil
}

func (m *meter) mustStop() bool {
	return time.Now().After(m.deadline) || m.limits.Stop != nil && m.limits.Stop()
}

// reserve charges for a new text or list, which may be no larger than the output.
func (m *meter) reserve(bytes int) error {
	if bytes > m.limits.outputBytes() {
		return ErrTooMuchWork
	}
	return m.charge(bytes)
}
