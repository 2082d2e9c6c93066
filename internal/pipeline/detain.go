package pipeline

// A read under a lease is answered by Redis like any other, and leaves the line of calls. Only its reply is
// detained, at the last step before the socket. So no barrier waits for it, and it makes no difference which way
// the read went. Any reply that isn't meant to stay behind it sets it free.

import (
	"slices"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// maxDetained bounds a client's detained replies. Past it, they are all written as they are.
const maxDetained = 4096

// Detainable is a read whose reply may be kept from its client. Identical reads may share one, and all
// that are detained then get the latest reply.
type Detainable struct {
	// Waits reports whether a reply is worth detaining. It is called with the queue locked, on any goroutine.
	Waits func(reply []byte) bool
	// Size is the memory that its owner keeps for it, which counts while it is detained.
	Size int

	// Guarded by the queue.
	reply  []byte
	waits  bool
	places int
}

// Detention is what becomes of the replies to some commands. The zero value lets them by.
type Detention struct {
	// Read is the one that they answer.
	Read *Detainable
	// Again says that they only replace its earlier replies, since the client hasn't asked for them.
	Again bool
	// Behind has them stay behind any that are detained, although they answer no such read.
	Behind bool
}

// Detained is a reply that is being kept from its client.
type Detained struct {
	Read  *Detainable
	Since mono.Time
}

// Detain applies to the commands that are routed from now on.
func (q *Queue) Detain(d Detention) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.next.detention = d
}

// FirstDetained returns the earliest, and its reply as that now stands. The reply is nil if there is none.
func (q *Queue) FirstDetained() (first Detained, reply []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.detained) == 0 {
		return Detained{}, nil
	}
	return q.detained[0], q.detained[0].Read.reply
}

// Idle reports whether every call has been answered, and no reply is detained.
func (q *Queue) Idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.head == nil && len(q.detained) == 0
}

// ReleaseWhile lets the earliest replies go, for as long as goes is true. They may not be written until the batch ends.
func (q *Queue) ReleaseWhile(goes func(Detained) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.releaseWhile(goes)
}

// ReleaseAll lets them all go.
func (q *Queue) ReleaseAll() { q.ReleaseWhile(all) }

func all(Detained) bool { return true }

func (q *Queue) releaseWhile(goes func(Detained) bool) {
	for len(q.detained) > 0 && goes(q.detained[0]) {
		read := q.detained[0].Read
		q.detained = q.detained[1:]
		q.emit(read.reply)
		read.places--
		if read.places == 0 {
			q.release(read.reply)
			q.unread.add(-read.Size)
			read.reply = nil
		}
	}
	if len(q.detained) == 0 {
		q.detained = nil
	}
}

// pass takes a whole reply whose turn has come.
func (q *Queue) pass(frame []byte, d Detention) {
	switch {
	case q.broken:
	case d.Again:
		if d.Read.places > 0 && !resp.IsError(frame) {
			q.update(d.Read, frame)
		}
	case len(q.detained) == 0 && (d.Read == nil || !d.Read.Waits(frame)):
		q.emit(frame)
	case len(q.detained) == maxDetained, d.Read == nil && !d.Behind, d.Read != nil && resp.IsError(frame):
		q.releaseWhile(all)
		q.emit(frame)
	default:
		q.detain(frame, d.Read)
	}
}

// detain is given a nil read for a reply that only stays behind.
func (q *Queue) detain(frame []byte, read *Detainable) {
	if read == nil {
		read = &Detainable{Waits: func([]byte) bool { return false }}
	}
	q.detained = append(q.detained, Detained{read, mono.Now()})
	q.update(read, frame)
	if read.places == 0 {
		q.unread.add(read.Size)
	}
	read.places++
	if slices.ContainsFunc(q.detained, func(d Detained) bool { return d.Read.waits }) {
		q.socket.Nudge()
	} else {
		q.releaseWhile(all)
	}
}

func (q *Queue) update(read *Detainable, frame []byte) {
	q.release(read.reply)
	read.reply = sock.Keep(nil, frame)
	read.waits = read.Waits(frame)
	q.retain(read.reply)
}
