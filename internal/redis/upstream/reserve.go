package upstream

// Once an account's passwords have all lapsed, no connection can be made for it. But its members would
// directly go on using theirs, for BLPOP, SUBSCRIBE, another database or anything else. So the account
// signs a few sockets in while it can, and keeps them on standby. When those run out, it takes the socket
// of a connection that is idle. A member for which there is none is hung up on, and its driver signs in anew.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// minStandby is how many sockets an account keeps on standby for each shard, and one more for each further password.
	minStandby = 2
	// maxStandby bounds them, with those that are left over from other uses.
	maxStandby = 6
	// lockoutLasts is how long a shard isn't dialled after it has refused every password.
	lockoutLasts = time.Second
	// scavengeFor is how long a busy connection is given to turn idle.
	scavengeFor = 500 * time.Millisecond
)

// reserve is what an account keeps for one shard. The account's lock guards it.
type reserve struct {
	anchor    *standby // or nil
	standby   []*standby
	lockout   error // Redis's refusal of the last password, or nil
	lockoutAt mono.Time
	warned    bool // that it has run out, since that refusal
}

// standby is a link that is signed in and unused. A goroutine watches for Redis to close it.
type standby struct {
	*link
	lost chan bool // says, when that goroutine ends, whether it has closed the link
}

// reserveFor needs the account's lock.
func (a *account) reserveFor(shard *Shard) *reserve {
	if a.reserves[shard] == nil {
		a.reserves[shard] = new(reserve)
	}
	return a.reserves[shard]
}

// link returns a socket that is signed in. Sockets on standby go first to the lanes that all members
// share, and to a private connection only if there is no other way.
func (a *account) link(ctx context.Context, shard *Shard, private bool) (*link, error) {
	if !private {
		if l := a.takeStandby(shard); l != nil {
			return l, nil
		}
	}
	l, err := a.dial(ctx, shard)
	if err == nil && a.ended.Load() && len(a.recent()) > 1 {
		_ = l.Close() // nothing is left to do about a failure
		return nil, errRevoked
	}
	if !isLockout(err) {
		return l, err
	}
	for began := mono.Now(); ctx.Err() == nil && mono.Now().Sub(began) < scavengeFor; time.Sleep(time.Millisecond) {
		l, mayComeFree := a.scavenge(shard, private)
		if l != nil {
			return l, nil
		}
		if !mayComeFree {
			break
		}
	}
	a.warnOfLockout(shard)
	return nil, err
}

// warnOfLockout logs once in each lockoutLasts at most.
func (a *account) warnOfLockout(shard *Shard) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.reserveFor(shard)
	if !r.warned {
		a.redis.log.Warn("disconnecting clients that need another connection, since Redis no longer takes their password", "user", a.id.user, "shard", shard.Addr)
	}
	r.warned = true
}

func isLockout(err error) bool {
	refusal, refused := errors.AsType[handshakeRefusal](err)
	return refused && resp.HasError(resp.Error(string(refusal)), lockouts...)
}

// errRevoked keeps a member that Redis has disconnected from going on with another member's password.
const errRevoked = handshakeRefusal("NOAUTH Redis has closed this user's connections")

// dial tries each password.
func (a *account) dial(ctx context.Context, shard *Shard) (l *link, err error) {
	a.mu.Lock()
	r := a.reserveFor(shard)
	if mono.Now().Sub(r.lockoutAt) < lockoutLasts {
		err = r.lockout
	}
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}

	tried := a.recent()
	for _, credentials := range tried {
		l, err = a.redis.newLink(ctx, shard, credentials)
		if !isLockout(err) {
			return l, err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.passwords[0] == tried[0] {
		r.lockout = err
		r.lockoutAt = mono.Now()
		r.warned = false
	}
	return nil, err
}

// scavenge takes a socket from standby, or else from a connection that is idle. One member's private
// connection never gets the last that the others have.
func (a *account) scavenge(shard *Shard, private bool) (_ *link, mayComeFree bool) {
	if l := a.takeStandby(shard); l != nil {
		return l, true
	}
	var donors, lanes []*conn
	for _, c := range a.openConns() {
		switch {
		case c.parent.shard != shard || !c.parent.stateless():
		case c.parent.private:
			donors = append(donors, c)
		default:
			lanes = append(lanes, c)
		}
	}
	if !private || len(lanes) > 1 {
		donors = append(donors, lanes...)
	}
	given := make(chan *link, 1)
	for _, c := range donors {
		handed := c.handOver(func(l *link) { given <- l })
		if handed {
			return <-given, true
		}
	}
	return nil, len(donors)+len(lanes) > 0
}

// salvage puts the socket of a connection that is closing on standby, if it is fit for that. a may be nil.
func (a *account) salvage(c *conn) {
	if a != nil && a.keepsReserve {
		c.handOver(func(l *link) { a.shelve(c.parent.shard, l) })
	}
}

// closeOnceSettled is Close for a caller that may just have had its last reply. The connection's reader and
// writer can still be finishing with that, and then its socket wouldn't be salvaged.
func (p *Pool) closeOnceSettled() {
	defer p.Close()
	a := p.identity.account
	if a == nil || !a.keepsReserve {
		return
	}
	p.mu.Lock()
	conns := slices.Collect(maps.Values(p.conns))
	p.mu.Unlock()
	for began := mono.Now(); slices.ContainsFunc(conns, (*Conn).settling) && mono.Now().Sub(began) < scavengeFor; {
		time.Sleep(time.Millisecond / 10)
	}
}

// settling reports whether the connection has nothing waiting for Redis, and yet isn't quiet.
func (c *Conn) settling() bool {
	c.mu.Lock()
	current := c.conn
	c.mu.Unlock()
	if current == nil {
		return false
	}
	current.mu.Lock()
	defer current.mu.Unlock()
	return current.link != nil && !current.ended && !current.kept && current.waiting.head == nil && !current.quiet()
}

// needsAnchor reports whether the account has none on a shard, and should. One that has a single password
// can do without, since Redis checks that whenever a connection is replaced. The caller holds its lock.
func (a *account) needsAnchor(shard *Shard) bool {
	return a.reserveFor(shard).anchor == nil && (a.keepsReserve || a.id.password == "")
}

// shelve keeps a link as the anchor or on standby, or else closes it. a may be nil.
func (a *account) shelve(shard *Shard, l *link) {
	if a == nil {
		_ = l.Close() // nothing is left to do about a failure
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.reserveFor(shard)
	s := &standby{link: l, lost: make(chan bool, 1)}
	switch {
	case a.ctx.Err() != nil || shard.Gone():
		_ = l.Close() // nothing is left to do about a failure
		return
	case a.needsAnchor(shard):
		r.anchor = s
	case a.keepsReserve && len(r.standby) < maxStandby:
		r.standby = append(r.standby, s)
	default:
		_ = l.Close()
		return
	}
	a.redis.goroutines.Go(func() { a.watch(shard, s) })
}

// watch reads a link until it is taken, or until Redis, the account or the shard ends it.
func (a *account) watch(shard *Shard, s *standby) {
	stopForAccount := context.AfterFunc(a.ctx, s.Abort)
	stopForShard := context.AfterFunc(shard.ctx, s.Abort)
	_ = s.Consume(func(data []byte) (int, error) { return len(data), nil }) // a taker finds out if it has failed
	accountLives := stopForAccount()
	shardLives := stopForShard()

	a.mu.Lock()
	r := a.reserveFor(shard)
	wasAnchor := r.anchor == s
	taken := !wasAnchor && !slices.Contains(r.standby, s)
	r.standby = slices.DeleteFunc(r.standby, func(other *standby) bool { return other == s })
	a.mu.Unlock()

	lost := !taken || !accountLives || !shardLives
	if lost {
		_ = s.Close() // nothing is left to do about a failure
	}
	s.lost <- lost
	if wasAnchor && !shard.Gone() {
		a.revoke()
	}
}

// takeStandby returns the link that has been longest on standby, or nil. a may be nil.
func (a *account) takeStandby(shard *Shard) *link {
	for a != nil {
		a.mu.Lock()
		r := a.reserveFor(shard)
		if len(r.standby) == 0 {
			a.mu.Unlock()
			break
		}
		s := r.standby[0]
		r.standby = slices.Delete(r.standby, 0, 1)
		a.mu.Unlock()

		s.StopReading()
		lost := <-s.lost
		if !lost {
			s.Resume()
			return s.link
		}
	}
	return nil
}

// fillReserves signs in what each shard lacks, as far as it can.
func (a *account) fillReserves() {
	a.mu.Lock()
	maps.DeleteFunc(a.reserves, func(shard *Shard, _ *reserve) bool { return shard.Gone() })
	a.mu.Unlock()
	SideBySide(a.redis.Shards(), func(shard *Shard) Reply {
		a.fill(shard)
		return Reply{}
	})
}

func (a *account) fill(shard *Shard) {
	ctx, cancel := context.WithTimeout(a.ctx, a.redis.timeout)
	defer cancel()
	for range maxStandby {
		if !shard.Reachable() || !a.lacksLinks(shard) {
			return
		}
		l, err := a.dial(ctx, shard)
		if err != nil {
			return
		}
		a.shelve(shard, l)
	}
}

// lacksLinks reports whether a shard's reserve is short. It wants one more for each shared lane that is yet to be dialled.
func (a *account) lacksLinks(shard *Shard) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.reserveFor(shard)
	undialled := 2
	for c := range a.conns {
		if c.parent.shard == shard && !c.parent.private {
			undialled--
		}
	}
	wanted := min(minStandby+len(a.passwords)-1+max(undialled, 0), maxStandby)
	return r.lockout == nil && (a.needsAnchor(shard) || a.keepsReserve && len(r.standby) < wanted)
}

func (a *account) touchReserves() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.reserves {
		if r.anchor != nil {
			r.anchor.tell(blankLine)
		}
		for _, s := range r.standby {
			s.tell(blankLine)
		}
	}
}

// tell writes a few bytes. That can't wait, since the socket carries nothing else.
func (s *standby) tell(data []byte) {
	_, _ = s.Write(data) // its watcher notices a failure
}

func (a *account) renewReserves(newest Credentials) {
	for _, shard := range a.redis.Shards() {
		for range a.renewAnchor(shard, newest) {
			a.renewStandby(shard, newest)
		}
	}
}

// renewAnchor presents a password on the anchor, and returns how many calls of renewStandby the rest need.
func (a *account) renewAnchor(shard *Shard, newest Credentials) (turns int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.reserveFor(shard)
	if r.anchor != nil && r.anchor.credentials != newest {
		r.anchor.credentials = newest
		r.anchor.tell(resp.Frame(newest.auth()...)) // its watcher drops the reply
	}
	if slices.ContainsFunc(r.standby, func(s *standby) bool { return s.credentials != newest }) {
		return len(r.standby)
	}
	return 0
}

// renewStandby renews the first link on standby, and puts it last.
func (a *account) renewStandby(shard *Shard, newest Credentials) {
	l := a.takeStandby(shard)
	if l == nil {
		return
	}
	if l.credentials != newest {
		l.credentials = newest // even if Redis refuses, so that it isn't asked again
		if _, err := a.redis.ask(l, resp.Frame(newest.auth()...)); err != nil {
			return
		}
	}
	a.shelve(shard, l)
}
