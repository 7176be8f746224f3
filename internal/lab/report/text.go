package report

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/text/width"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

var (
	urlCredentials = regexp.MustCompile(`://\S*@`)
	urlQuery       = regexp.MustCompile(`(://[^\s?#]*)[?#]\S*`)
)

// redact takes the user, password, query and fragment out of any URL in name.
func redact(name string) string {
	// An @ in a query is no end of a password, and a ? in a password starts no
	// query. Where both readings are possible, keep the scheme alone.
	name = urlCredentials.ReplaceAllStringFunc(name, func(credentials string) string {
		if strings.ContainsAny(credentials, "?#") {
			return "://?"
		}
		return "://"
	})
	return urlQuery.ReplaceAllString(name, "$1")
}

// failureCause sorts an error into a small set of causes that quote nothing from it.
func failureCause(err error) string {
	var refusal *replay.StatusError
	var network net.Error
	message := err.Error()
	switch {
	case errors.As(err, &refusal):
		return "status " + strconv.Itoa(refusal.Status)
	case errors.Is(err, enginemodel.ErrTooLong):
		return "too long for a worker's pool"
	case errors.Is(err, enginemodel.ErrQueueFull):
		return "a worker's queue was full"
	case strings.HasPrefix(message, "error event"):
		return "error event in the stream"
	case strings.HasPrefix(message, "not sent"):
		return "too many open to send"
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network) && network.Timeout():
		return "timed out"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused"
	case network != nil, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "connection failed"
	case strings.Contains(message, "aborted"):
		return "aborted by the server"
	case strings.Contains(message, "stream"):
		return "broken stream"
	default:
		return "other error"
	}
}

// columns is the room that text takes in a terminal.
func columns(text string) int {
	total := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			total += 2
		default:
			total++
		}
	}
	return total
}

// wrap breaks text between words into lines of up to limit columns.
func wrap(text string, limit int) []string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && columns(lines[last])+1+columns(word) <= limit {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
