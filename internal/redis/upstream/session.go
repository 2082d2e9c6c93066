package upstream

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Session is one client's way to Redis. It keeps that client's commands in order
// even when some wait in a batch. Only the client's goroutine may use it.
type Session struct {
	redis *Redis
	pool  *Pool

	account     atomic.Pointer[account] // nil until it signs in
	credentials Credentials             // its own, which Redis has accepted

	lane   Lane
	onLane bool
	spare  *Pool // or nil

	private *Pool // or nil
	client  Client
	watcher Watcher
	// tainted says that some of private's connections are no longer what they were dialled as.
	tainted bool

	// Commands that may not have been sent yet are either in queued or in a batch that sender has joined,
	// never in both.
	queued queue
	sender buffer.Sender

	writes writes
}

// NewSession returns a session that hasn't authenticated, in database 0 and RESP2.
// watcher hears of its private connections.
func (r *Redis) NewSession(client Client, watcher Watcher) (*Session, error) {
	pool, err := r.join(Identity{})
	if err != nil {
		return nil, err
	}
	return &Session{redis: r, pool: pool, sender: buffer.Sender{ID: r.sessions.Add(1)}, client: client, watcher: watcher}, nil
}

// ID is unique to the session, and never 0.
func (s *Session) ID() uint64 { return s.sender.ID }

// Pool returns the pool of the session's identity. Equal pools mean equal identities.
func (s *Session) Pool() *Pool { return s.pool }

// Identity returns the session's identity.
func (s *Session) Identity() Identity { return s.pool.identity }

// DB returns the session's database.
func (s *Session) DB() int { return s.pool.identity.DB }

// Become changes the session's identity, and returns the error for its client if it can't. No request may be
// unanswered. If the session is pinned, the caller must then change its private connections too.
func (s *Session) Become(identity Identity) (failure *Reply) {
	identity, failure = s.resolve(identity)
	if failure != nil || identity == s.Identity() {
		return failure
	}
	pool, err := s.redis.join(identity)
	if err != nil {
		return &Reply{Frame: resp.Refusal(err.Error()), Failed: true}
	}
	if s.lane == SpareLane {
		s.Move(WriteLane)
	}
	s.redis.leave(s.pool)
	s.pool = pool
	if !s.Pinned() {
		s.ClosePrivate()
		return nil
	}
	s.private.mu.Lock()
	defer s.private.mu.Unlock()
	s.private.identity = identity
	s.tainted = true
	return nil
}

// Try runs a harmless command on the read lane of another identity, and waits.
func (s *Session) Try(identity Identity, frame []byte) Reply {
	pool, err := s.redis.join(identity)
	if err != nil {
		return Reply{Frame: resp.Refusal(err.Error()), Failed: true}
	}
	defer s.redis.leave(pool)
	return pool.reads.RunOnAny(&Request{Frame: frame})
}

// Close leaves the session's pools.
func (s *Session) Close() {
	s.ClosePrivate()
	s.Move(ReadLane)
	s.redis.leave(s.pool)
	s.account.Swap(nil).leave()
}

// RunAlone runs a request on connections of its own, since it could change or close a shared one, and waits.
// harmless says that it leaves nothing on them if it succeeds.
func (s *Session) RunAlone(r *Request, harmless bool) Reply {
	pool := s.redis.newPool(s.Identity(), purpose{private: true, reusable: harmless})
	defer pool.closeOnceSettled()
	return pool.Run(r)
}

// Private returns connections that are the session's alone. They are kept for its
// next need of them.
func (s *Session) Private() *Pool {
	if s.private == nil {
		s.private = s.redis.newPool(s.Identity(), purpose{private: true, reusable: true, pacer: new(pacer)})
		s.private.pacer.client.Store(&s.client)
		s.private.watcher = s.watcher
	}
	return s.private
}

// ClosePrivate ends the private connections, with all that Redis keeps for them.
func (s *Session) ClosePrivate() {
	if s.private != nil {
		s.private.closeOnceSettled()
	}
	s.private = nil
	s.tainted = false
}

// Pin says whether the private connections hold state. While they do they carry all
// of the session's commands, and a lost one isn't replaced. Nothing may be unanswered.
func (s *Session) Pin(pinned bool) {
	if !pinned && s.tainted {
		s.ClosePrivate() // while it is still pinned, so that nothing takes over its sockets
		return
	}
	s.Private().pinned.Store(pinned)
}

// Taint comes before a command, such as SELECT, that may leave something on a pinned session's connections.
// They are closed once it is no longer pinned.
func (s *Session) Taint() { s.tainted = true }

// RunOnPrivate repeats a command on the private connections that there are, and waits.
func (s *Session) RunOnPrivate(frame []byte) []Reply {
	if s.private == nil {
		return nil
	}
	return s.private.RunOnEach(slices.Collect(maps.Keys(s.private.Connections())), frame)
}

// Pinned reports what Pin last said.
func (s *Session) Pinned() bool { return s.private != nil && s.private.pinned.Load() }

// Send queues r after all of the session's earlier commands.
func (s *Session) Send(r *Request) {
	s.Queue(r)
	s.Flush()
}

// SendForMany is Send for a request whose reply other sessions may wait for.
func (s *Session) SendForMany(r *Request) {
	s.Queue(r)
	r.Origin = 0
	s.Flush()
}

// Queue is Send, except that r may wait for the next Flush or Pause. A pipeline
// then takes the connection's locks once, not for every command.
func (s *Session) Queue(r *Request) {
	s.sender.Flush()
	r.Origin = s.ID()
	s.queued.push(r)
}

// Do is Send that waits for the reply.
func (s *Session) Do(r *Request) Reply {
	await := NewAwait()
	r.To = await
	s.Send(r)
	return <-await
}

// Flush sends the session's latest commands, so that what it does next comes after them.
func (s *Session) Flush() {
	s.SendQueued()
	s.sender.Flush()
}

// Hasten sends the session's latest commands, so that it can wait for their replies.
func (s *Session) Hasten() {
	s.SendQueued()
	s.sender.Hasten()
}

// Pause says that the client has no more commands for now. Queued ones are sent, and a batch that it has
// joined may leave as soon as the previous batch has been answered.
func (s *Session) Pause() {
	s.SendQueued()
	s.sender.Pause()
}

// Sender returns what joins a batch for the session. It first sends what is queued, which
// must stay ahead of that batch.
func (s *Session) Sender() *buffer.Sender {
	s.SendQueued()
	s.onLane = true
	return &s.sender
}

// SendQueued is Pause, except that a batch which it has joined patiently goes on gathering.
func (s *Session) SendQueued() {
	if s.queued.head != nil {
		s.Via().send(s.queued)
		s.queued = queue{}
	}
}
