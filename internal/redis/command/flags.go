package command

// Flags say what a command does, as far as a proxy must care.
type Flags uint32

// The flags. A command that has none touches no key's value, and may be repeated.
const (
	// Reads means that it reads its keys and changes none.
	Reads Flags = 1 << iota
	// Writes means that it may change a key.
	Writes
	// Changes means that it matters to someone that the command has run. Every write has it.
	Changes

	// Cacheable means that the same value always gives the same reply.
	Cacheable
	// CacheableByKey is MGET's: each key's part of the reply is cacheable.
	CacheableByKey
	// Searches marks a cacheable read that can take Redis long, however short its reply.
	Searches
	// Shareable marks a script whose identical calls may share a reply, if they write nothing.
	Shareable
	// Leasable marks a read that can wait for its missing key to be refilled, and Fills a write that does that.
	Leasable
	Fills

	// ReadsUnnamed means that it may read keys that it doesn't name, as a script or SORT with GET can.
	ReadsUnnamed
	// WritesUnnamed means that it may also write them.
	WritesUnnamed
	// WritesAll means that it may change every key at once, as FLUSHALL does.
	WritesAll
	// ChangesRights means that it may change who can use a key, or which scripts they can call.
	ChangesRights
	// ListsKeys means that its reply holds the names of keys.
	ListsKeys
	// NamesChannel means that its "key" is a shard channel, which has a slot but no value.
	NamesChannel
	// Lua means that it runs a script that its first argument gives or names.
	Lua
	// Broadcasts means that it reaches, or counts, only those who are listening already.
	Broadcasts

	// Dedicated means that it never travels as it is on a connection that clients share.
	Dedicated
	// Urgent means that it must get past a busy connection, or ends its own.
	Urgent
	// NotInMulti means that heatsink refuses it inside a transaction.
	NotInMulti
	// Shapes means that it changes what its client's later commands mean, as SELECT does.
	Shapes
)

// Is reports whether the command has any of flags.
func (s *Spec) Is(flags Flags) bool { return s.flags&flags != 0 }

// Control names a command that is about the connection itself. heatsink can't simply pass one
// on, because its connections to Redis are shared.
type Control uint8

// The controls.
const (
	NoControl Control = iota
	Blocking          // waits for data, except in a transaction
	Wait              // waits for its connection's writes to be replicated or saved
	Identify          // changes the connection's credentials, database or protocol
	Local             // describes the connection or the server, where heatsink must describe its own
	Reset
	Quit
	Multi
	Exec
	Discard
	Watch
	Unwatch
	SetFlag      // sets something on its connection that heatsink needn't understand
	Subscription // begins or ends one
	Monitor
	Tracking
	ReplyMode
	Tunnel   // starts a protocol of its own
	Declined // an offer of news about Redis's servers, which clients mustn't act on
	HTTP     // the start of a web request, which Redis hangs up on
)

// Relief is a set of the ways in which heatsink can take a command's load off its shard.
type Relief uint8

// The ways.
const (
	ByCache     Relief = 1 << iota // its reply can be shared or kept
	ByMerging                      // it is a write that can be sent as one with others
	ByDeferring                    // it is an increment that can also be deferred
	BySplitting                    // it is about single members, which parts can hold
)

// Has reports whether r has any of ways.
func (r Relief) Has(ways Relief) bool { return r&ways != 0 }

// Relief returns what can be done for the command when it names so many keys. The proxy,
// its findings and the analysis of a capture all go by this.
func (s *Spec) Relief(keys int) (ways Relief) {
	if s.Is(CacheableByKey) || s.Is(Cacheable) && keys == 1 {
		ways |= ByCache
	}
	if s.merge.how != NoMerge && !s.merge.how.Reads() {
		ways |= ByMerging
	}
	if s.merge.how == KeySum || s.merge.how == Counting {
		ways |= ByDeferring
	}
	if s.Collection != nil && s.Collection.Way == ByMember {
		ways |= BySplitting
	}
	return ways
}
