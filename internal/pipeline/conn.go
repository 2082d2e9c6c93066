package pipeline

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/base/quota"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Dispatcher routes ordinary commands. The handlers of connection state hand theirs back to it.
type Dispatcher interface {
	// Dispatch routes a command that one shard can answer on any connection.
	Dispatch(op *Op)
	// Redispatch routes a read that the client has sent before, on as many shards as it needs.
	Redispatch(op *Op)
	// Prepare readies an op that the caller will send itself, and returns its call. The caller
	// must pass an error to Fail.
	Prepare(op *Op) (*Call, error)
	// Offer lets the mechanisms for hot keys take a transaction that has a Load. The caller must pass an error to Fail.
	Offer(op *Op) (taken bool, err error)
	// ShareScripts comes just before a call with a script is sent.
	ShareScripts(op *Op, call *Call)
}

// Relief is what a connection needs to know of the mechanisms for hot keys.
type Relief interface {
	// SendHeld sends or answers every command that is being held back. It comes before any wait for replies.
	SendHeld()
	// FlushCounters waits until the keys hold the client's deferred and salted increments.
	FlushCounters() error
	// MayBeSplit reports whether a rule lets a key be split. A DEL or the like of several keys must
	// then be cut up, so that this one goes alone.
	MayBeSplit(key []byte) bool
	// CheckWhole is for a write that is about to be cut into parts, so that all are refused or none.
	CheckWhole(op *Op) error
	// DetectIfCold counts a read's keys if no mechanism has any interest in them, and reports whether it did. The
	// caller must then send the read itself, and give its parts' calls to Weigh.
	DetectIfCold(op *Op) (cold bool)
	// Weigh has the size of each reply to a call's reads count towards its key's heat.
	Weigh(call *Call)
	// Replied is told of the reply to a call that has a Read or an Attempt, on any goroutine.
	Replied(call *Call, size int, refused bool)
}

// Conn is a client's connection.
type Conn struct {
	Socket     *sock.Conn
	Redis      *upstream.Redis
	Session    *upstream.Session
	Queue      Queue
	Dispatcher Dispatcher
	Relief     Relief

	// Latest is the command being routed, or else the last.
	Latest *command.Spec
	// HearsMessages is set while the client has a subscription, or may just have been told so.
	HearsMessages atomic.Bool

	leaving    atomic.Bool // no further command is to run
	routing    atomic.Bool // it holds input, and is in the middle of a batch
	states     State
	lane       laneChoice
	suspension atomic.Pointer[Suspension]
	scriptAt   atomic.Int64
	everyShard atomic.Pointer[[]*upstream.Shard]
	lease      *quota.Lease // of its read buffer, once that is large
	input      holding
	routes     [report.Routes]uint32 // not yet added to the proxy's
}

// Init readies a zero Conn. The caller must also set Dispatcher and Relief.
func (c *Conn) Init(socket *sock.Conn, redis *upstream.Redis, session *upstream.Session) {
	c.Socket = socket
	c.Redis = redis
	c.Session = session
	c.lease = socket.Meter(redis.Memory, quota.ArrivingCommands)
	c.input = holding{quota: redis.Memory, use: quota.ArrivingCommands}
	c.Queue.socket = socket
	c.Queue.sent = holding{quota: redis.Memory, use: quota.SentCommands}
	c.Queue.unread = holding{quota: redis.Memory, use: quota.UnreadReplies}
	c.Queue.changed.L = &c.Queue.mu
}

// ID is the client's, as CLIENT ID gives it. Any goroutine may ask.
func (c *Conn) ID() uint64 { return c.Session.ID() }

// Barrier waits until all of the client's earlier commands have been answered.
func (c *Conn) Barrier() {
	c.Relief.SendHeld()
	c.Queue.await(func() bool { return c.Queue.head == nil })
}

// Await is Barrier, if any of hazard is pending.
func (c *Conn) Await(hazard Hazard) {
	if c.Queue.Pending(hazard) {
		c.Barrier()
	}
}

// LastScript is when the client's last script was answered, or 0. It is up to date once the
// queue has said that no Script is pending.
func (c *Conn) LastScript() mono.Time { return mono.Time(c.scriptAt.Load()) }

// State is a set of things that Redis would keep for the connection, and that change how its
// ordinary commands are routed.
type State uint8

// The states. The first four live on the session's private connections.
const (
	Watching State = 1 << iota
	Tracking
	Flagged  // a CLIENT subcommand such as NO-TOUCH has been run
	Relaying // a transaction is open in Redis
	Subscribed

	pinning = Watching | Tracking | Flagged | Relaying
)

// Has reports whether the client has any of states.
func (c *Conn) Has(states State) bool { return c.states&states != 0 }

// Set says whether the client has a state. Nothing may be unanswered.
func (c *Conn) Set(state State, on bool) {
	c.states &^= state
	if on {
		c.states |= state
	}
	if state&pinning != 0 {
		c.Session.Pin(c.Has(pinning))
	}
}

// ClearStates closes the session's private connections, and so ends all states.
func (c *Conn) ClearStates() {
	c.Session.ClosePrivate()
	c.states = 0
}

// HoldsState reports whether the client must see Redis as it is. WATCH and tracking
// work only on reads that reach it, and a message can outrun an invalidation.
func (c *Conn) HoldsState() bool { return c.states != 0 }

// NeedEveryShard returns the shards, for a client that keeps a connection to each.
func (c *Conn) NeedEveryShard() []*upstream.Shard {
	shards := c.Redis.Shards()
	c.everyShard.CompareAndSwap(nil, &shards)
	return shards
}

// NeedNoShard undoes NeedEveryShard.
func (c *Conn) NeedNoShard() { c.everyShard.Store(nil) }

// MissesShards reports whether the client needs every shard, and they have changed. Any goroutine may ask.
func (c *Conn) MissesShards(shards []*upstream.Shard) bool {
	known := c.everyShard.Load()
	return known != nil && !slices.Equal(*known, shards)
}

// HangUp ends the connection once the commands that have begun are answered. Any goroutine may
// call it, and also Drop, Abandon and Leaving.
func (c *Conn) HangUp() {
	c.leaving.Store(true)
	c.Socket.StopReading()
}

// Drop ends the connection, and lets go of its replies.
func (c *Conn) Drop() {
	c.leaving.Store(true)
	c.Queue.drop()
}

// Abandon is Drop, without waiting for Redis to answer what the client has sent.
func (c *Conn) Abandon() {
	c.leaving.Store(true)
	c.Queue.abandon()
}

// StopRouting is HangUp for the loop that reads the socket, which is about to stop by itself.
func (c *Conn) StopRouting() { c.leaving.Store(true) }

// Leaving reports whether no further command is to run.
func (c *Conn) Leaving() bool { return c.leaving.Load() }

// Finish follows the client's last command, and waits for the replies that it is still to get.
func (c *Conn) Finish() {
	c.leaving.Store(true)
	c.abandonSuspension()
	c.Barrier()
}

// Close writes the last replies, and frees all that the connection holds.
func (c *Conn) Close() {
	c.Queue.close()
	c.input.set(0)
	c.Session.Close()
	_ = c.Socket.Close() // nothing is left to do about a failure
}

// KeepPace is for the reader of a stream of messages. It holds that up while the client is slow to
// read them, unless the stream is needed for something else.
func (c *Conn) KeepPace(needed func() bool) {
	const recheck = 5 * time.Millisecond
	c.Queue.Flush()
	for c.Queue.behind() && !c.Leaving() && !needed() {
		time.Sleep(recheck)
	}
}
