package dashboard

import (
	"cmp"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const seriesPoints = 60

// Each window is a whole number of steps for each point.
var windows = map[string]time.Duration{"300": 5 * time.Minute, "900": 15 * time.Minute, "3600": time.Hour}

// Overview answers GET /warmpath/overview with the recent traffic and the workers.
type Overview struct {
	Traffic  *Traffic
	Snapshot func() record.Snapshot
}

// The page asks every 2 s, and 1,000 workers take over 600 KB unpacked.
var compressed, _ = gzhttp.NewWrapper(gzhttp.CompressionLevel(1), gzhttp.EnableZstd(false)) // the options are valid

func (o Overview) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	compressed(http.HandlerFunc(o.answer)).ServeHTTP(w, r)
}

func (o Overview) answer(w http.ResponseWriter, r *http.Request) {
	window, known := windows[cmp.Or(r.URL.Query().Get("window_secs"), "300")]
	if !known {
		jsonreply.Refuse(w, http.StatusBadRequest, "bad_request", "window_secs must be 300, 900 or 3600.")
		return
	}
	// The clock is read second, so that no time in the snapshot lies ahead of it by chance.
	snapshot := o.Snapshot()
	jsonreply.Write(w, http.StatusOK, o.describe(&snapshot, time.Now(), window))
}

func (o Overview) describe(snapshot *record.Snapshot, now time.Time, window time.Duration) overview {
	reply := overview{
		Version: overviewVersion, Time: stamp(now), UptimeSecs: rounded(now.Sub(o.Traffic.started).Seconds()), WindowSecs: int(window.Seconds()),
		TokenExact: snapshot.TokenExact, Queued: snapshot.Queued, Held: snapshot.Held.ByName(), Workers: make([]worker, len(snapshot.Workers)),
	}
	if link := snapshot.Replicas; link != nil {
		reply.Replicas = &replicas{Connected: link.Connected, Peers: link.Peers}
	}
	reply.Series, reply.Total = o.Traffic.series(now, window)
	reply.Classes, reply.Tenants, reply.Groups = o.Traffic.describeClasses(now, snapshot.Waiting), o.Traffic.describeTenants(now), o.Traffic.describeGroups(now, snapshot.Workers)
	for i := range snapshot.Workers {
		reply.Workers[i] = describeWorker(&snapshot.Workers[i], o.Traffic.lastMinute(snapshot.Workers[i].URL, now))
	}
	return reply
}

// series cuts time at fixed places, so that only the last point changes between two calls.
func (t *Traffic) series(now time.Time, window time.Duration) (points []span, total span) {
	width := int(window/step) / seriesPoints
	current := t.stepAt(now)
	first := max(0, current/width-seriesPoints+1) * width
	startOf := func(at int) time.Time { return t.started.Add(time.Duration(at) * step) }
	var all tally
	for at := first; at <= current; at += width {
		end := now
		if at+width <= current {
			end = startOf(at + width)
		}
		sum := t.sum(at, min(at+width-1, current))
		all.merge(&sum)
		// The wall clock may have been set since the start.
		points = append(points, describeSpan(&sum, now.Add(end.Sub(now)), end.Sub(startOf(at))))
	}
	return points, describeSpan(&all, now, now.Sub(startOf(first)))
}

func describeSpan(sum *tally, end time.Time, length time.Duration) span {
	return span{
		End: stamp(end), Secs: rounded(length.Seconds()), Requests: sum.requests, Failed: sum.failed, Limited: sum.limited, Bulk: sum.bulk,
		HitRate: sum.hits.rates(), FirstToken: sum.firstToken.percentiles(), Latency: sum.latency.percentiles(),
		Held: int(sum.hold.Count()), Forced: sum.forced, Late: sum.late, Hold: sum.hold.percentiles(),
	}
}

func stamp(when time.Time) time.Time { return when.UTC().Truncate(time.Millisecond) }

func describeWorker(w *record.Worker, recent workerTally) worker {
	events := w.Index.Events
	described := worker{
		URL: w.URL, Model: w.Model, Group: w.Group, Role: w.Role.String(), Version: w.Version,
		Status: string(w.Status), Reason: w.Reason, Breaker: w.Breaker.String(), Silent: w.Silent, Refusing: w.Refusing, Paused: w.Paused,
		Open: w.Open, OthersOpen: w.OthersOpen, LoadUnreadable: w.LoadUnreadable,
		CachedTokens: w.CachedTokens, CapacityTokens: w.CapacityTokens, ReservedTokens: w.ReservedTokens,
		Index: index{
			FromEvents: w.Index.FromEvents, Reason: w.Index.Reason, RendersOtherwise: w.Index.RendersOtherwise, Expiries: w.Index.Expiries,
			Batches: events.Batches, Replayed: events.Replayed, Gaps: events.Gaps, Corrupt: events.Corrupt,
		},
		LastMinute: workerActivity{
			Requests: recent.attempts, Faults: recent.faults, HitRate: recent.hits.rates(), MeanFirstToken: recent.firstToken.value(),
		},
	}
	if w.LastError != "" {
		described.LastError = &lastError{w.LastError, stamp(w.LastErrorAt)}
	}
	if !w.RetryAt.IsZero() {
		described.RetryAt = new(stamp(w.RetryAt))
	}
	return described
}
