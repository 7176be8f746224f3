package policies

// rendezvous returns the index of the candidate that a key ranks first, among
// those with at most maxOpen requests in flight. A worker's rank depends on the
// key and its own name alone, so a worker that comes or goes moves only its own
// keys. Unlike a ring, this needs no state and splits the keys evenly.
//
// Routers of different versions must agree: the scores may never change.
func rendezvous(key uint64, candidates []Candidate, maxOpen int) int {
	key = mix(key)
	first, highest := -1, uint64(0)
	for i := range candidates {
		c := &candidates[i]
		if score := mix(key ^ mix(c.NameHash)); c.Open <= maxOpen && (first < 0 || score > highest) {
			first, highest = i, score
		}
	}
	return first
}

// mix is SplitMix64's finalizer. Each bit of x affects all bits of the result.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
