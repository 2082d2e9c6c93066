// Package command holds all that heatsink knows about each Redis command.
package command

import (
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Spread says how a command is run on a Cluster.
type Spread uint8

// The ways. Those that begin By split the command by its keys' slots, and those
// that begin All send it to every shard.
const (
	OneShard    Spread = iota
	ByKeyList          // an element for each key
	ByKeySum           // a count
	ByKeyPair          // keys with their values, and one OK
	AllAgree           // the first reply
	AllSum             // numbers are added
	AllLeast           // of each number, the least
	AllJoin            // lists are joined
	AllPick            // any reply that isn't null
	AllUntilOne        // any reply that isn't an error
	Cursor             // one shard after another
	SlotNumber         // its argument is a slot
	OptIn              // it is about the next command, whose shard isn't known yet
	OneNode            // it is meant for a node that the client can't name
)

// ByKey reports whether the command is split by its keys' slots.
func (s Spread) ByKey() bool { return s == ByKeyList || s == ByKeySum || s == ByKeyPair }

// Wide reports whether the command needs more than one shard, whatever its keys.
func (s Spread) Wide() bool {
	switch s {
	case AllAgree, AllSum, AllLeast, AllJoin, AllPick, AllUntilOne, Cursor:
		return true
	}
	return false
}

// Spec is a row of the command table.
type Spec struct {
	// Name is in lower case; a subcommand's is "parent|child".
	Name string
	// Arity counts the name too. A negative one is a minimum.
	Arity   int
	Control Control
	Spread  Spread
	// Collection is nil unless the command works on a split key.
	Collection *Collection
	// Counter is nil unless this is the row for a counting script.
	Counter *Counter
	// Library is nil unless this is the row for a well-known script.
	Library *Library

	flags         Flags
	origin        origin
	movable       bool // only Redis can find its keys
	declaresWrite bool // for a movable command: COMMAND flags it as a write
	keys          keyFinder
	subcommands   map[string]*Spec
	refine        func(args [][]byte) *Spec // for a command whose flags depend on its options
	merge         mergeRow
	valueAt       int
	fieldRead     fieldRead
}

// origin says where a row comes from.
type origin uint8

const (
	learned  origin = iota // from Redis's COMMAND
	core                   // from the table, and every server has the command
	optional               // from the table, and only a newer server or a module has it
)

// Keys appends the keys among args to dst.
func (s *Spec) Keys(dst, args [][]byte) [][]byte {
	if s.keys == nil {
		return dst
	}
	return s.keys(dst, args)
}

// Accepts reports whether a command of count arguments has the right arity.
func (s *Spec) Accepts(count int) bool {
	return count == s.Arity || s.Arity < 0 && count >= -s.Arity
}

// Plainly reports whether Redis is sure to know the command, and to accept its arity.
func (s *Spec) Plainly(args [][]byte) bool {
	return s.origin == core && s.subcommands == nil && s.Accepts(len(args))
}

// Title returns the name as Redis's documentation writes it.
func (s *Spec) Title() string { return strings.ToUpper(strings.ReplaceAll(s.Name, "|", " ")) }

// IsGet reports whether this is GET itself.
func (s *Spec) IsGet() bool { return s.Name == "get" }

// Lookup returns the row for a command, or nil if the table has none.
func Lookup(args [][]byte) *Spec {
	spec := findCommand(args[0])
	switch {
	case spec == nil:
	case spec.subcommands != nil && len(args) > 1:
		if sub := find(spec.subcommands, args[1]); sub != nil {
			return sub
		}
	case spec.refine != nil:
		if refined := spec.refine(args); refined != nil {
			return refined
		}
	}
	return spec
}

// Named returns the row of a command that is in the table, by its name in lower case.
func Named(name string) *Spec { return table[name] }

// shortNames holds the commands of under eight bytes, most of those that are ever sent, by
// their names as integers, which a map finds sooner than strings.
var shortNames = func() map[uint64]*Spec {
	specs := map[uint64]*Spec{}
	for name, spec := range table {
		if len(name) < 8 {
			specs[packed([]byte(name))] = spec
		}
	}
	return specs
}()

func packed(name []byte) uint64 {
	word := uint64(len(name))
	for _, b := range name {
		word = word<<8 | uint64(lowerCase(b))
	}
	return word
}

func lowerCase(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

func findCommand(name []byte) *Spec {
	if len(name) < 8 {
		return shortNames[packed(name)]
	}
	return find(table, name)
}

func find(specs map[string]*Spec, name []byte) *Spec {
	var lower [24]byte // longer than any name in the table
	if len(name) > len(lower) {
		return nil
	}
	for i, b := range name {
		lower[i] = lowerCase(b)
	}
	return specs[string(lower[:len(name)])]
}

// Unknown is the row for a command that Redis hasn't described either. If it
// exists after all, as once a module is loaded, its first argument is the likeliest key.
var Unknown = &Spec{Name: "an unknown command", Arity: -1, flags: script, keys: first}

// OtherDatabase returns the key that MOVE or COPY writes in a database other
// than the client's.
func (s *Spec) OtherDatabase(args [][]byte) (db int, key []byte, ok bool) {
	var number []byte
	switch {
	case s.Name == "move" && len(args) == 3:
		key = args[1]
		number = args[2]
	case s.Name == "copy":
		for i := 3; i+1 < len(args); i++ {
			if resp.Is(args[i], "db") {
				key = args[2]
				number = args[i+1]
			}
		}
	default:
		return 0, nil, false
	}
	n, ok := resp.ParseInt(number)
	return int(n), key, ok
}
