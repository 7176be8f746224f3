package pool

import (
	"sync"
	"sync/atomic"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/relay"
)

// A Server is a dispatch.Server together with the means to reach it. It is that server's Owner.
type Server struct {
	*dispatch.Server
	Engine engine.Engine
	// Target takes relayed requests.
	Target *relay.Target
	// Endpoint takes the router's own calls, with the key and certificates now in force.
	Endpoint func() engine.Endpoint

	// Paused is set while a trainer has halted it.
	Paused atomic.Bool

	Watcher Watcher
	// OnDrained is called when the last lease of one of its draining workers has ended.
	OnDrained func()

	// promptListeners maps a *dispatch.Worker to a PromptListener.
	promptListeners sync.Map
}

// A Watcher follows a server's state. Its methods never block.
type Watcher interface {
	// Recheck has the server's metadata read again soon.
	Recheck()
	// ReportUnreachable says that the server has refused a connection.
	ReportUnreachable(cause error)
}

// ServerOf returns a worker's server.
func ServerOf(w *dispatch.Worker) *Server { return ownerOf(w.Server) }

func ownerOf(s *dispatch.Server) *Server { return s.Owner.(*Server) }

// A PromptListener hears of a prompt before its worker does. It may keep the ids, but not change them.
type PromptListener func(salt string, ids []uint32)

// ListenToPrompts replaces the listener of one of the server's workers. Nil is none.
func (s *Server) ListenToPrompts(w *dispatch.Worker, listener PromptListener) {
	if listener == nil {
		s.promptListeners.Delete(w)
	} else {
		s.promptListeners.Store(w, listener)
	}
}

// AnnouncePrompt tells the worker's listener, if it has one.
func (s *Server) AnnouncePrompt(w *dispatch.Worker, salt string, ids []uint32) {
	if listener, ok := s.promptListeners.Load(w); ok {
		listener.(PromptListener)(salt, ids)
	}
}
