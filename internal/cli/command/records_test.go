package command

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLinesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	tests := map[string]string{
		"LF":              "a\n" + long + "\nb\n",
		"no final LF":     "a\n" + long + "\nb",
		"CRLF and a BOM":  "\uFEFFa\r\n" + long + "\r\nb\r\n",
		"CR":              "a\r" + long + "\rb\r",
		"blank lines":     "\n \t\na\n\r\n" + long + "\n b\n\n",
		"UTF-16, and BOM": "\xff\xfea\x00\n\x00" + strings.Repeat("x\x00", len(long)) + "\n\x00b\x00",
	}
	for name, input := range tests {
		var got []string
		err := ForEachBody(t.Context(), strings.NewReader(input), func(_ string, line []byte) error {
			got = append(got, string(line))
			return nil
		})
		if err != nil || !slices.Equal(got, []string{"a", long, "b"}) {
			t.Errorf("%s: got %d lines, %v", name, len(got), err)
		}
	}
}

func TestLineNumbersCountBlankLines(t *testing.T) {
	input := iotest.OneByteReader(strings.NewReader("\r\n\r\n\nbad\r\n"))
	err := ForEachBody(t.Context(), input, func(string, []byte) error { return errors.New("bad") })
	if err == nil || err.Error() != "line 4: bad" {
		t.Errorf("got %v", err)
	}
}

func TestSignalEndsAWaitForInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	input, terminal := io.Pipe()
	defer terminal.Close()
	go io.WriteString(terminal, "first\nunfinished") //nolint:errcheck // the test fails if it does not arrive
	lines := 0
	err := ForEachBody(ctx, input, func(string, []byte) error { lines++; cancel(); return nil })
	if !errors.Is(err, context.Canceled) || lines != 1 {
		t.Errorf("got %d lines and %v", lines, err)
	}
}
