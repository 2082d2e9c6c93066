package capture

import (
	"github.com/cespare/xxhash/v2"
)

const (
	// maxArg is how many bytes of an argument are kept. The rest is replaced by its hash, so that long values
	// can still be compared.
	maxArg = 4096
	// Once a command has maxArgs arguments or maxKept bytes, further arguments add to its Size but aren't
	// kept.
	maxArgs = 1 << 16
	maxKept = 4 << 20
	// framingBytes is about what the protocol adds to each argument.
	framingBytes = 7
)

// Arguments are a command's name and what follows it.
type Arguments struct {
	Args [][]byte
	Size int // of the whole request, as it was sent

	kept      []byte
	length    int // of the argument being written
	tail      xxhash.Digest
	shortened map[*byte]int // the original length of each shortened argument, by the address of its first byte
}

// SizeOf returns the length that one of Args had before it was shortened.
func (a *Arguments) SizeOf(arg []byte) int {
	if len(arg) > maxArg {
		return a.shortened[&arg[0]]
	}
	return len(arg)
}

func (a *Arguments) reset() {
	if a.kept == nil {
		// kept is allocated at its full size and never moves, so that Args can point into it.
		a.kept = make([]byte, 0, maxKept+maxArg+a.tail.Size())
		a.shortened = map[*byte]int{}
	}
	a.Args = a.Args[:0]
	a.kept = a.kept[:0]
	a.Size = 0
	a.length = 0
	clear(a.shortened)
}

// start is where the argument being written begins in kept.
func (a *Arguments) start() int { return len(a.kept) - min(a.length, maxArg) }

func (a *Arguments) full() bool { return len(a.Args) >= maxArgs || a.start() > maxKept }

// write appends text to the current argument. Call end when the argument is complete.
func (a *Arguments) write(text []byte) {
	a.Size += len(text)
	if a.full() {
		return
	}
	room := min(max(maxArg-a.length, 0), len(text))
	a.kept = append(a.kept, text[:room]...)
	if room < len(text) {
		if a.length <= maxArg {
			a.tail.Reset()
		}
		_, _ = a.tail.Write(text[room:]) // it can't fail
	}
	a.length += len(text)
}

func (a *Arguments) end() {
	a.Size += framingBytes
	if a.full() {
		return
	}
	start := a.start()
	if a.length > maxArg {
		a.shortened[&a.kept[start]] = a.length
		a.kept = a.tail.Sum(a.kept)
	}
	a.Args = append(a.Args, a.kept[start:])
	a.length = 0
}
