package upstream

// Session is one client's way to Redis. It keeps that client's commands in order
// even when some wait in a Line. Only the client's goroutine may use it.
type Session struct {
	redis *Redis
	pool  *Pool
	id    uint64

	// The client's latest commands, if they may not have left, are in one of these.
	queued queue
	held   heldBatch
	ticket uint64
}

type heldBatch interface {
	release(ticket uint64, force bool)
}

// NewSession returns a session that hasn't authenticated, in database 0 and RESP2.
func (r *Redis) NewSession() (*Session, error) {
	pool, err := r.join(Identity{})
	if err != nil {
		return nil, err
	}
	return &Session{redis: r, pool: pool, id: r.sessions.Add(1)}, nil
}

// ID is unique to the session, and never 0.
func (s *Session) ID() uint64 { return s.id }

// Pool returns the pool of the session's identity. Equal pools mean equal identities.
func (s *Session) Pool() *Pool { return s.pool }

// Identity returns the session's identity.
func (s *Session) Identity() Identity { return s.pool.identity }

// DB returns the session's database.
func (s *Session) DB() int { return s.pool.identity.DB }

// Become changes the session's identity. Nothing may be unanswered.
func (s *Session) Become(identity Identity) error {
	pool, err := s.redis.join(identity)
	if err != nil {
		return err
	}
	s.redis.leave(s.pool)
	s.pool = pool
	return nil
}

// Close leaves the session's pool.
func (s *Session) Close() { s.redis.leave(s.pool) }

// Send queues r after all of the session's earlier commands.
func (s *Session) Send(r *Request) {
	s.Queue(r)
	s.Release()
}

// SendForMany is Send for a request whose reply other sessions may wait for.
func (s *Session) SendForMany(r *Request) {
	s.Queue(r)
	r.origin = 0
	s.Release()
}

// Queue is Send, except that r may wait for the next Release or Pause. A pipeline
// then takes the connection's locks once, not for every command.
func (s *Session) Queue(r *Request) {
	if s.held != nil {
		s.Release()
	}
	r.origin = s.id
	s.queued.push(r)
}

// Alone runs r on a connection of its own, as identity, and waits for the reply.
// It is for a command that changes its connection or may make Redis close it.
func (s *Session) Alone(identity Identity, r *Request) Reply {
	pool, await := s.redis.newPool(identity, true), NewAwait()
	defer pool.closeLinks(true)
	r.To = await
	pool.Send(r)
	return <-await
}

// Release sends the session's latest commands, so that what it does next comes
// after them.
func (s *Session) Release() {
	if s.queued.head != nil {
		s.pool.send(s.queued)
		s.queued = queue{}
	}
	if s.held != nil {
		s.held.release(s.ticket, true)
		s.held = nil
	}
}

// Pause says that the client has no more commands for now, so its batch can
// leave as soon as the one before has been answered.
func (s *Session) Pause() {
	if s.held != nil {
		s.held.release(s.ticket, false)
	} else {
		s.Release()
	}
}
