// Package pool runs the dispatcher for the live router. It brings what that
// package leaves out: the lock, the clock, the timer and the wake-ups, and it
// acts on the dispatcher's notices. It opens no socket.
//
// All methods are safe for concurrent use.
package pool

import (
	"log/slog"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Options configures a Pool. Whatever it calls must not block or call the pool.
type Options struct {
	dispatch.Options
	OnBreaker func(record.BreakerChange)
	// Journal, if set, is given the notices about this router's own leases and flushes, to tell other routers.
	Journal func(dispatch.Notice)
	Logger  *slog.Logger
}

// A Pool needs no closing: while no request waits, it has no goroutine and no timer running.
type Pool struct {
	options Options

	mu         sync.Mutex
	dispatcher *dispatch.Dispatcher
	// alarm rings at alarmAt, which is zero while it is not set.
	alarm   *time.Timer
	alarmAt time.Time

	// acting is taken before mu is let go, so that notices are acted on in the order of their events.
	acting  sync.Mutex
	notices []dispatch.Notice
}

// New returns a pool with no workers.
func New(options Options) *Pool {
	return &Pool{options: options, dispatcher: dispatch.New(options.Options)}
}

// Do applies one event. The dispatcher may be used only until event returns.
// When Do returns, the notices of this event and of all earlier ones have been acted on.
func (p *Pool) Do(event func(d *dispatch.Dispatcher, now time.Time)) {
	p.mu.Lock()
	now := time.Now()
	defer p.unlock(now)
	event(p.dispatcher, now)
}

// Get is Do for an event that has a result.
func (p *Pool) Get[T any](event func(d *dispatch.Dispatcher, now time.Time) T) (result T) {
	p.Do(func(d *dispatch.Dispatcher, now time.Time) { result = event(d, now) })
	return result
}

func (p *Pool) unlock(now time.Time) {
	p.setAlarm(now)
	p.acting.Lock()
	defer p.acting.Unlock()
	p.notices = p.dispatcher.TakeNotices(p.notices)
	p.mu.Unlock()
	for _, notice := range p.notices {
		p.act(notice)
	}
}

func (p *Pool) setAlarm(now time.Time) {
	at, due := p.dispatcher.NextTick()
	if at.Equal(p.alarmAt) {
		return
	}
	if p.alarm != nil {
		p.alarm.Stop()
	}
	p.alarmAt = at
	if due {
		p.alarm = time.AfterFunc(at.Sub(now), p.tick)
	}
}

func (p *Pool) tick() {
	p.Do(func(d *dispatch.Dispatcher, now time.Time) {
		p.alarmAt = time.Time{}
		d.Tick(now)
	})
}
