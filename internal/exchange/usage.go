package exchange

import "github.com/warmpath/warmpath/internal/engine"

// silenceIsAMiss reports whether a reply with no count of cached tokens is known to have had none. The index waits
// until the worker has shown a hit, but a hit rate that left out the misses before that would be too high.
func (l *Leg) silenceIsAMiss() bool {
	c, info := l.attempt.call, l.Lease.Info
	switch {
	case !l.served() || l.usage.PromptTokens == 0 || c.request.Stream && info.OmitsSomeHits:
		return false
	case l.reply.Dialect == engine.Responses:
		// SGLang and vLLM count there whatever their flags. Other servers may write a zero because the schema wants one.
		return info.GivesCacheDetails || info.Traits.VLLM
	}
	return info.GivesCacheDetails && !l.isBatch() && (l.HideCacheDetails || c.request.Directions.WantsCacheDetails)
}
