package salt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

const (
	// replicaWait is how long a flusher waits for replicas before it leaves the rest to a later
	// review, since commands on the key wait for the flusher.
	replicaWait = 20 * time.Millisecond
	// maxCustodies bounds how often retire begins again because a primary has changed.
	maxCustodies = 3
)

var errPostponed = errors.New("the replicas have yet to confirm the last fold")

// retirement is parts that are closed and folded, and wait for the replicas to have that.
type retirement struct {
	parts     []*part
	custody   *upstream.Custody
	confirmed <-chan error
}

// retire makes the counter a plain key again, and keeps it so for hold.
func (l *layout) retire(ctx context.Context, hold time.Duration) (err error) {
	for range maxCustodies {
		err = l.retireWithin(ctx, hold, l.state.Redis.Timeout())
		if !errors.Is(err, upstream.ErrNewPrimary) {
			break
		}
	}
	return err
}

// retireWithin begins a retirement, or goes on with one. If the replicas take longer than
// wait, it returns errPostponed and leaves the parts listed.
func (l *layout) retireWithin(ctx context.Context, hold, wait time.Duration) error {
	if l.retiring == nil {
		if err := l.beginRetirement(ctx); err != nil {
			return err
		}
	}
	r := l.retiring
	select {
	case <-time.After(wait):
		return errPostponed
	case err := <-r.confirmed:
		l.retiring = nil
		if err != nil {
			return err
		}
	}
	return l.finishRetirement(ctx, r, hold)
}

func (l *layout) beginRetirement(ctx context.Context) error {
	if err := holdScript.Run(ctx, l.control(), []string{l.key}).Err(); err != nil {
		return fmt.Errorf("putting the layout on hold: %w", err)
	}
	if err := l.look(ctx); err != nil {
		return err
	}
	parts := l.listed()
	slots := []int{l.state.Slot}
	for _, p := range parts {
		slots = append(slots, p.slot)
	}
	custody := l.custody(slots...)
	for _, p := range parts {
		p.unwritable.Store(true)
		if err := l.closePart(ctx, p.key); err != nil {
			return err
		}
	}
	if err := l.fold(ctx); err != nil {
		return err
	}
	l.retiring = &retirement{parts, custody, l.confirming(custody, len(parts))}
	return nil
}

func (l *layout) confirming(custody *upstream.Custody, parts int) <-chan error {
	if parts > 0 {
		return custody.Confirming(l.patience())
	}
	nothingToLose := make(chan error)
	close(nothingToLose)
	return nothingToLose
}

func (l *layout) finishRetirement(ctx context.Context, r *retirement, hold time.Duration) error {
	unlist := []string{"EVAL", unlistLua, "1", l.key, fmt.Sprint(hold.Milliseconds())}
	var keys []string
	for _, p := range r.parts {
		unlist = append(unlist, counter.Field(p.source.Name))
		keys = append(keys, p.key)
	}
	if err := l.runUnder(r.custody, l.key, unlist...); err != nil {
		return fmt.Errorf("unlisting the parts: %w", err)
	}
	return errors.Join(l.deleteUnder(r.custody, keys), l.look(ctx))
}

func (l *layout) closePart(ctx context.Context, key string) error {
	if err := closeScript.Run(ctx, l.control(), []string{key}).Err(); err != nil {
		return fmt.Errorf("closing a part: %w", err)
	}
	return nil
}

// deleteKeys deletes parts that the layout doesn't list, once no failover can bring back a
// layout that does. It isn't known who unlisted them, or whether that one waited.
func (l *layout) deleteKeys(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	custody := l.custody(l.state.Slot)
	records, err := l.state.Look(ctx, l.key)
	if err != nil {
		return err
	}
	for source := range records.Records {
		keys = slices.DeleteFunc(keys, func(key string) bool { return key == l.partKey(source) })
	}
	if err := custody.Confirm(l.patience()); err != nil {
		return fmt.Errorf("leaving parts for heatsink unsalt --all: %w", err)
	}
	return l.deleteUnder(custody, keys)
}

func (l *layout) deleteUnder(custody *upstream.Custody, keys []string) error {
	for _, key := range keys { // one by one, since their slots differ
		if err := l.runUnder(custody, key, "DEL", key); err != nil {
			return fmt.Errorf("deleting a part: %w", err)
		}
	}
	return nil
}

func (l *layout) custody(slots ...int) *upstream.Custody {
	return l.state.Redis.Custody(slots...)
}

func (l *layout) patience() time.Duration { return l.state.Redis.Timeout() / 2 }

// runUnder runs a command on one key.
func (l *layout) runUnder(custody *upstream.Custody, key string, args ...string) error {
	redis := l.state.Redis
	reply := custody.Run(redis.AdminPool(l.state.DB), &upstream.Request{Frame: resp.Frame(args...), Slot: redis.SlotOf([]byte(key)), Writes: true})
	if resp.IsError(reply.Frame) {
		return errors.New(string(resp.Text(reply.Frame)))
	}
	return nil
}
