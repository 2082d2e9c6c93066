package upstream

import (
	"errors"
	"runtime"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// This file has the reading side of a conn.

var errUnasked = errors.New("it sent a reply that nothing asked for")

func (c *conn) read(data []byte) (used int, err error) {
	used, err = c.readReplies(data)
	if c.parent.pacer != nil {
		c.keepPace()
	}
	return used, err
}

// finished reports whether a connection that has stepped aside has delivered its reply.
func (c *conn) finished() bool { return c.aside && c.taken.head == nil }

func (c *conn) readReplies(data []byte) (used int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	defer c.flush()
	if !c.skipper.Done() {
		return c.skip(data)
	}
	for used < len(data) && !c.finished() {
		rest := data[used:]
		count := 1
		if rest[0] != '>' {
			if c.taken.head == nil {
				c.takeWaiting()
			}
			if c.taken.head == nil {
				return used, errUnasked
			}
			if c.parent.watcher == nil {
				count += c.taken.head.Extra
			}
		}
		length, err := c.scanner.Next(rest, count)
		if err == nil && length == 0 {
			return used + c.awaitRest(rest), nil
		}
		if err != nil {
			return used, err
		}
		used += length
		c.deliver(rest[:length])
	}
	return used, nil
}

// awaitRest readies the socket for the rest of a reply. If that doesn't fit in memory, it begins to skip
// the reply, and returns how much it has dropped.
func (c *conn) awaitRest(start []byte) (dropped int) {
	if !c.link.Starved() || start[0] == '>' {
		c.link.Expect(c.scanner.Known())
		return 0
	}
	dropped, c.skipper = c.scanner.Abandon()
	skipped, _ := c.skipper.Skip(start[dropped:]) // the scanner has been over these bytes
	return dropped + skipped
}

// skip drops more of a reply, and answers its request at the end. Later replies wait for the next call.
func (c *conn) skip(data []byte) (used int, err error) {
	used, err = c.skipper.Skip(data)
	if err == nil && c.skipper.Done() {
		c.deliverLost(resp.Refusal("the command has run, but its reply doesn't fit in " + c.parent.redis.Memory.Setting()))
		c.link.Nudge()
	}
	return used, err
}

// keepPace leaves replies with Redis while the one client that they are for is slow to read.
func (c *conn) keepPace() {
	const recheck = time.Millisecond
	for c.ctx.Err() == nil && c.parent.pacer.behind() {
		c.noteAlive()
		time.Sleep(recheck)
	}
}

// takeWaiting moves all waiting requests to the reader's own queue, so that it needn't lock for each
// reply.
func (c *conn) takeWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = c.waiting
	c.waiting = queue{}
	c.noteTaken()
}

func (c *conn) noteTaken() {
	c.answering = c.taken.head != nil
	c.silence.due = mono.Never
	if c.answering {
		c.silence.due = c.taken.head.deadline
	}
}

func (c *conn) deliver(frame []byte) {
	if frame[0] == '>' {
		if c.parent.watcher != nil {
			c.parent.watcher.Pushed(frame)
		}
		return
	}
	if frame[0] == '-' && resp.HasError(frame, serverErrors...) {
		c.noteServerError(frame)
	}
	if frame[0] == '-' || c.taken.head.Extra > 0 {
		c.parent.redis.noteErrors(frame)
	}
	if extra := c.taken.head.Extra; extra > 0 && c.parent.watcher != nil {
		c.group = append(c.group, frame...)
		c.grouped++
		if c.grouped <= extra {
			return
		}
		frame = c.group
		c.group = nil
		c.grouped = 0
	}
	r := c.takeAnswered()
	r.answer(Reply{Frame: frame, Redirected: r.redirects > 0, Shard: c.parent.shard, flushes: &c.answers.flushes})
}

// deliverLost is deliver for an error that stands in for a reply.
func (c *conn) deliverLost(failure []byte) {
	if c.parent.watcher != nil && c.taken.head.Extra > 0 { // the request's other replies are still wanted
		c.deliver(failure)
		return
	}
	c.takeAnswered().answer(Reply{Frame: failure, Failed: true, Unknown: true})
}

func (c *conn) takeAnswered() *Request {
	r := c.taken.pop()
	c.time(r)
	if r.Script {
		c.scriptsAnswered++
	}
	return r
}

func (c *conn) noteServerError(reply []byte) {
	c.parent.shard.errors.Add(1)
	c.parent.shard.noteFailure(reply)
	if resp.HasError(reply, "BUSY ") {
		c.parent.shard.noteBusy()
	}
}

// flush follows each read.
func (c *conn) flush() {
	c.recordTime()
	c.mu.Lock()
	c.noteTaken()
	c.silence.heardAt = mono.Now()
	c.noteProgress()
	if c.allAnswered() {
		c.exclusive = false
	}
	c.unpark()
	c.mu.Unlock()
	// A pipeline's replies come from several shards. Those that have arrived too then go in the same write.
	if len(c.answers.flushes) > 1 && c.parent.redis.Cluster() {
		runtime.Gosched()
	}
	c.answers.Flush()
	if c.finished() {
		c.abort(errSteppedAside)
	}
}
