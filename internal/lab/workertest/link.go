package workertest

import "sync"

// A Link joins prefill workers to decode workers. Each leg of a request waits
// for the one with the same bootstrap_room, for as long as its connection lasts.
// The zero value works.
type Link struct{ rooms sync.Map }

// Prefill is a prefill worker's script. It answers with one token once its peer has come.
func (l *Link) Prefill(c *Call) {
	c.Begin()
	select {
	case l.room(c) <- c.Usage():
	case <-c.Request.Context().Done():
		l.leave(c)
	}
	c.Say(Opening)
	c.End()
}

// Decode returns a decode worker's script, which goes on with then once the
// prompt has been computed. It reports the prefill worker's hit as its own.
func (l *Link) Decode(then func(*Call)) func(*Call) {
	return func(c *Call) {
		c.Begin()
		select {
		case usage := <-l.room(c):
			l.rooms.Delete(string(c.fields.Room))
			c.setUsage(usage)
		case <-c.Request.Context().Done():
			l.leave(c)
		}
		then(c)
	}
}

func (l *Link) room(c *Call) chan Usage {
	room, _ := l.rooms.LoadOrStore(string(c.fields.Room), make(chan Usage))
	return room.(chan Usage)
}

func (l *Link) leave(c *Call) {
	l.rooms.Delete(string(c.fields.Room))
	c.Drop()
}
