package bench

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// framingHeaders say how a body is sent or read, which is the driver's business.
var framingHeaders = []string{"Accept-Encoding", "Connection", "Content-Encoding", "Content-Length", "Content-Type", "Trailer", "Transfer-Encoding"}

func (s *serverFlags) declareHeaders(fs *flags.Set) {
	s.driver.Header = http.Header{}
	fs.Each(s.addHeader, "header", "Sent with every request, such as 'x-smg-priority: bulk'").Placeholder("'NAME: VALUE'")
	fs.Each(s.addSessionHeader, "session-header", "A header that carries each session's own id, such as x-session-id").Placeholder("NAME")
}

// addHeader never quotes the text, which may hold a key.
func (s *serverFlags) addHeader(text string) error {
	name, value, _ := strings.Cut(text, ":")
	name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
	switch {
	case value == "" || !httpguts.ValidHeaderFieldName(name):
		return errors.New("write a name, a colon and a value, in quotes, as in 'x-smg-priority: bulk'")
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of %s holds a line break or another control character; remove it", name)
	}
	s.driver.Header.Add(name, value)
	return s.checkHeader(name)
}

func (s *serverFlags) addSessionHeader(name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return errors.New("write only the header's name, such as x-session-id; its value is made for each session")
	}
	name = http.CanonicalHeaderKey(name)
	s.driver.SessionHeaders = append(s.driver.SessionHeaders, name)
	return s.checkHeader(name)
}

func (s *serverFlags) checkHeader(name string) error {
	switch {
	case slices.Contains(framingHeaders, name):
		return fmt.Errorf("%s depends on how requests are sent, and cannot be set; remove it", name)
	case s.driver.Header.Get(name) != "" && slices.Contains(s.driver.SessionHeaders, name):
		return fmt.Errorf("%s is given to both --header and --session-header; remove one", name)
	}
	return nil
}
