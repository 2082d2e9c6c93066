package command

import (
	"math"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Merge names the way in which like commands become one. Package merge has a recipe for each.
type Merge uint8

// The ways. Merges is one more than the greatest.
const (
	NoMerge     Merge = iota
	KeySum            // INCR and its kin
	FieldSum          // HINCRBY
	BoundedSum        // INCREX
	Counting          // a call of a counting script
	ScoreSum          // ZINCRBY
	Expiry            // EXPIRE and its kin
	FirstExpiry       // the same, with NX
	GetEx
	Store      // SET, SETEX and PSETEX
	FirstStore // SET with NX
	Push
	Trim // an LTRIM that keeps one end of the list
	Add
	Remove
	Repeat // sent again, it changes nothing and is answered 0
	ReadValue
	ReadTTL
	ReadExists
	Merges
)

// Increments reports whether a rule's increments field decides for such commands.
func (m Merge) Increments() bool { return KeySum <= m && m <= Counting }

// Adds reports whether such commands add to a number.
func (m Merge) Adds() bool { return KeySum <= m && m <= ScoreSum }

// Reads reports whether such commands change nothing.
func (m Merge) Reads() bool { return m >= ReadValue }

// AboutExpiry reports whether such commands are what a rate limiter sends beside its increment.
func (m Merge) AboutExpiry() bool {
	return m == Expiry || m == FirstExpiry || m == FirstStore || m == ReadTTL || m == ReadExists
}

// MaxDelta bounds an increment that may be added to others, so that sums stay far from overflow.
const MaxDelta = 1 << 31

// maxTTL is far below the times that Redis refuses, and fits a time.Duration.
const maxTTL = 1 << 33 * time.Second

// Merging is what a command's arguments say of how it merges. The zero Merging is for one that doesn't.
type Merging struct {
	How Merge
	// Absolute is set if TTL counts from the Unix epoch.
	Absolute bool
	// IfNone is set for an INCREX that leaves alone an expiry which the key has.
	IfNone bool
	// Bounded is set for an INCREX that is refused if it would pass Bound.
	Bounded bool
	Bound   int64
	// By is an increment's amount. For a Trim it is how many elements stay: at the head if it is
	// positive, and at the tail if it is negative.
	By int64
	// TTL is the expiry that the command sets, or 0.
	TTL time.Duration
}

// mergeRow has a command's usual way, and reads its arguments, whose number has been checked.
type mergeRow struct {
	how  Merge
	read func(args [][]byte) (Merging, bool) // nil if they make no difference
}

// mergeRows lacks the cacheable reads, which are all ReadValue.
var mergeRows = map[string]mergeRow{
	"incr":      {KeySum, adds(1)},
	"decr":      {KeySum, adds(-1)},
	"incrby":    {KeySum, addsArgument(2, 1)},
	"decrby":    {KeySum, addsArgument(2, -1)},
	"hincrby":   {FieldSum, addsArgument(3, 1)},
	"zincrby":   {ScoreSum, addsArgument(2, 1)},
	"increx":    {BoundedSum, readIncrEx},
	"expire":    {Expiry, expires(time.Second, false)},
	"pexpire":   {Expiry, expires(time.Millisecond, false)},
	"expireat":  {Expiry, expires(time.Second, true)},
	"pexpireat": {Expiry, expires(time.Millisecond, true)},
	"getex":     {GetEx, readGetEx},
	"set":       {Store, readSet},
	"setex":     {Store, setsFor(time.Second)},
	"psetex":    {Store, setsFor(time.Millisecond)},
	"setnx":     {FirstStore, nil},
	"lpush":     {Push, nil},
	"rpush":     {Push, nil},
	"ltrim":     {Trim, readTrim},
	"sadd":      {Add, nil},
	"srem":      {Remove, nil},
	"pfadd":     {Repeat, nil},
	"hset":      {Repeat, readHSet},
	"zadd":      {Repeat, readZAdd},
	"ttl":       {ReadTTL, nil},
	"pttl":      {ReadTTL, nil},
	"exists":    {ReadExists, readExists},
}

// Merge returns the command's usual way, which its options may change.
func (s *Spec) Merge() Merge { return s.merge.how }

// TransactionCost is what MULTI and EXEC add to a transaction's Cost.
const TransactionCost = 2

// Cost is how many commands Redis is taken to run for one: a script has a few inside it.
func (s *Spec) Cost() int {
	switch {
	case !s.Is(Lua):
		return 1
	case s.Library != nil:
		return s.Library.cost
	}
	return 3
}

// MergedCommands is how many commands like this one cost Redis as much as what stands for any number of them.
func (s *Spec) MergedCommands() int {
	switch how := s.merge.how; {
	case how == Add, how == Remove:
		return 2 + TransactionCost // with SMISMEMBER
	case how == Counting && s.Counter.Amount == 0:
		return 2 // a second script adds the rest
	}
	return 1
}

// Distinguishing returns the arguments in which commands on one key must agree to go as one.
func (s *Spec) Distinguishing(args [][]byte) [][]byte {
	switch how := s.merge.how; {
	case !s.Accepts(len(args)), s.IsGet(), s.Is(CacheableByKey):
		return nil
	case how == FieldSum:
		return args[2:3]
	case how == ScoreSum:
		return args[3:]
	case how == NoMerge, how == BoundedSum, how == Trim, how >= Repeat:
		return args[1:]
	}
	return nil
}

// Prolongs reports whether a command only slides its key's expiry, so far that no reply which is kept for maxAge could outlast it.
func (m *Merging) Prolongs(maxAge time.Duration) bool {
	return (m.How == Expiry || m.How == GetEx) && !m.Absolute && m.TTL >= 2*maxAge
}

// Merging reads a command. One that is malformed, or has an option that no recipe covers, doesn't merge.
func (s *Spec) Merging(args [][]byte) Merging {
	if s.merge.how == NoMerge || !s.Accepts(len(args)) {
		return Merging{}
	}
	if s.merge.read == nil {
		return Merging{How: s.merge.how}
	}
	m, ok := s.merge.read(args)
	if !ok {
		return Merging{}
	}
	if m.How == NoMerge {
		m.How = s.merge.how
	}
	return m
}

func adds(by int64) func([][]byte) (Merging, bool) {
	return func([][]byte) (Merging, bool) { return Merging{By: by}, true }
}

func addsArgument(i int, sign int64) func([][]byte) (Merging, bool) {
	return func(args [][]byte) (Merging, bool) {
		by, ok := parseDelta(args[i])
		return Merging{By: sign * by}, ok
	}
}

func parseDelta(text []byte) (by int64, ok bool) {
	by, ok = resp.ParseInt(text)
	return by, ok && -MaxDelta <= by && by <= MaxDelta
}

// parseTTL fails for a time of zero or less, which deletes the key or is an error.
func parseTTL(text []byte, unit time.Duration) (time.Duration, bool) {
	n, ok := resp.ParseInt(text)
	return time.Duration(n) * unit, ok && 0 < n && n <= int64(maxTTL/unit)
}

// parseTTLOption reads EX or PX, and the time that follows.
func parseTTLOption(option [][]byte) (time.Duration, bool) {
	switch {
	case len(option) < 2:
		return 0, false
	case resp.Is(option[0], "ex"):
		return parseTTL(option[1], time.Second)
	case resp.Is(option[0], "px"):
		return parseTTL(option[1], time.Millisecond)
	}
	return 0, false
}

func expires(unit time.Duration, absolute bool) func([][]byte) (Merging, bool) {
	return func(args [][]byte) (Merging, bool) {
		ttl, ok := parseTTL(args[2], unit)
		m := Merging{TTL: ttl, Absolute: absolute}
		if len(args) == 4 && resp.Is(args[3], "nx") {
			m.How = FirstExpiry
			return m, ok
		}
		return m, ok && len(args) == 3
	}
}

func readGetEx(args [][]byte) (Merging, bool) {
	ttl, ok := parseTTLOption(args[2:])
	return Merging{TTL: ttl}, ok && len(args) == 4
}

func setsFor(unit time.Duration) func([][]byte) (Merging, bool) {
	return func(args [][]byte) (Merging, bool) {
		ttl, ok := parseTTL(args[2], unit)
		return Merging{TTL: ttl}, ok
	}
}

func readSet(args [][]byte) (m Merging, ok bool) {
	for options := args[3:]; len(options) > 0; {
		if resp.Is(options[0], "nx") {
			m.How = FirstStore
			options = options[1:]
			continue
		}
		ttl, valid := parseTTLOption(options)
		if !valid || m.TTL != 0 {
			return m, false
		}
		m.TTL = ttl
		options = options[2:]
	}
	return m, true
}

func readTrim(args [][]byte) (Merging, bool) {
	start, startOK := parseDelta(args[2])
	stop, stopOK := parseDelta(args[3])
	if start == 0 && stop >= 0 {
		return Merging{By: stop + 1}, startOK && stopOK
	}
	return Merging{By: start}, startOK && stopOK && start < 0 && stop == -1
}

func readHSet(args [][]byte) (Merging, bool) { return Merging{}, len(args)%2 == 0 }

// readZAdd leaves out INCR, and also CH, under which a member that is named twice changes each time.
func readZAdd(args [][]byte) (Merging, bool) {
	for _, arg := range args[2:] {
		if resp.Is(arg, "incr") || resp.Is(arg, "ch") {
			return Merging{}, false
		}
	}
	return Merging{}, true
}

func readExists(args [][]byte) (Merging, bool) { return Merging{}, len(args) == 2 }

// readIncrEx takes an integer amount, a relative expiry, and the bound that the amount moves towards, once each.
func readIncrEx(args [][]byte) (Merging, bool) {
	m := Merging{By: 1}
	var hasAmount, upper bool
	for options := args[2:]; len(options) > 0; {
		if resp.Is(options[0], "enx") && !m.IfNone {
			m.IfNone = true
			options = options[1:]
			continue
		}
		ok := false
		switch {
		case len(options) < 2:
		case resp.Is(options[0], "byint") && !hasAmount:
			hasAmount = true
			m.By, ok = parseDelta(options[1])
		case (resp.Is(options[0], "ubound") || resp.Is(options[0], "lbound")) && !m.Bounded:
			upper = resp.Is(options[0], "ubound")
			m.Bounded = true
			m.Bound, ok = resp.ParseInt(options[1])
		case m.TTL == 0:
			m.TTL, ok = parseTTLOption(options)
		}
		if !ok {
			return m, false
		}
		options = options[2:]
	}
	towards := !m.Bounded || upper == (m.By > 0) && m.Bound != math.MinInt64
	return m, m.By != 0 && towards && (m.TTL != 0 || !m.IfNone)
}

// Slides reports whether the command replaces any expiry that its key has, and leaves a number's value to increments.
func (m *Merging) Slides() bool {
	return m.How == Expiry || m.How == BoundedSum && m.TTL != 0 && !m.IfNone
}
