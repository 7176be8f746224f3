package simulate

import (
	"slices"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// activeBlocks counts the prompt tokens of each worker's requests in flight as
// Dynamo does: a prefix that several of them share counts once. The methods of
// a nil activeBlocks do nothing.
type activeBlocks struct {
	tokens []int // by worker
	shared []int // by worker: the part of the considered prompt among them

	// users is keyed by a hash of a prompt's first runs.
	users map[uint64][]prefixUsers
}

type prefixUsers struct{ worker, requests int }

func newActiveBlocks(workers int) *activeBlocks {
	return &activeBlocks{tokens: make([]int, workers), shared: make([]int, workers), users: map[uint64][]prefixUsers{}}
}

func extend(key uint64, run enginemodel.Run) uint64 {
	return scramble(key+run.First) + uint64(run.Tokens)
}

func (a *activeBlocks) consider(prompt []enginemodel.Run) {
	if a == nil {
		return
	}
	clear(a.shared)
	var key uint64
	for _, run := range prompt {
		key = extend(key, run)
		users := a.users[key]
		if len(users) == 0 {
			return
		}
		for _, u := range users {
			a.shared[u.worker] += run.Tokens
		}
	}
}

// add counts one request more on a worker, or with -1 one fewer.
func (a *activeBlocks) add(worker int, prompt []enginemodel.Run, change int) {
	if a == nil {
		return
	}
	var key uint64
	for _, run := range prompt {
		key = extend(key, run)
		users := a.users[key]
		i := slices.IndexFunc(users, func(u prefixUsers) bool { return u.worker == worker })
		if i < 0 {
			a.users[key] = append(users, prefixUsers{worker, 1})
			a.tokens[worker] += run.Tokens
			continue
		}
		users[i].requests += change
		if users[i].requests > 0 {
			continue
		}
		a.tokens[worker] -= run.Tokens
		if len(users) == 1 {
			delete(a.users, key)
		} else {
			a.users[key] = slices.Delete(users, i, i+1)
		}
	}
}
