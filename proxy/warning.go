package proxy

import (
	"log/slog"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// warning is one that clients can cause at any rate. It is logged once a second at most.
type warning struct {
	mu       sync.Mutex
	loggedAt mono.Time
	unlogged int
}

type warnings struct{ clients, memory, http, handshake, accept, outsider warning }

func (w *warning) warn(log *slog.Logger, message string, details ...any) { // as slog takes them
	w.mu.Lock()
	defer w.mu.Unlock()
	now := mono.Now()
	if now.Sub(w.loggedAt) < time.Second {
		w.unlogged++
		return
	}
	if w.unlogged > 0 {
		details = append(details, "more_since_last_logged", w.unlogged)
	}
	w.loggedAt = now
	w.unlogged = 0
	log.Warn(message, details...)
}
