package worker

import (
	"fmt"
	"strconv"
)

// partition is what keeps equal prompts apart in the cache.
type partition struct{ adapter, extraKey, salt string }

func (p partition) String() string { return fmt.Sprintf("%q%q%q", p.adapter, p.extraKey, p.salt) }

// parsePartition undoes String, and so cannot fail.
func parsePartition(spelt string) (p partition) {
	for _, part := range []*string{&p.adapter, &p.extraKey, &p.salt} {
		quoted, _ := strconv.QuotedPrefix(spelt)
		*part, _ = strconv.Unquote(quoted)
		spelt = spelt[len(quoted):]
	}
	return p
}
