package prompt

import (
	"slices"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// KeepIDs makes Read fill in Request.IDs, until every caller has called its release.
func (r *Reader) KeepIDs() (release func()) {
	r.idKeepers.Add(1)
	return sync.OnceFunc(func() { r.idKeepers.Add(-1) })
}

func (r *Reader) markVisible(request *Request, ids []uint32, salt string) {
	request.Visibility = record.Visible
	if r.idKeepers.Load() > 0 {
		request.IDs, request.Salt = slices.Clone(ids), strings.Clone(salt)
	}
}
