package upstream

import (
	"cmp"
	_ "embed" // for the script
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// offsetsEvery is how often INFO is read in place of WAIT. Unasked, a replica reports once a second.
const offsetsEvery = 50 * time.Millisecond

//go:embed mark.lua
var markLua string

var (
	// ErrNewPrimary ends a Custody. What was read under it must be read again under another.
	ErrNewPrimary = errors.New("a shard has failed over, been away or lost a slot")
	// ErrUnreplicated says that a failover could still undo what a shard holds.
	ErrUnreplicated = errors.New("heatsink deletes nothing until the replicas have its copy")
)

// Custody is the primaries that some slots had at one moment. It lets a step on one shard,
// such as deleting an original, rely on what another shard holds, such as the copy:
//
//  1. Take custody of the slots that the step relies on.
//  2. Write or read what it relies on.
//  3. Confirm. From then on no failover undoes that.
//  4. Take the step, with Run.
//
// Outside a Cluster there is nothing to wait for. One stream carries every write in order,
// so a replica that has the step has what came before it, provided that one primary took both.
type Custody struct {
	redis  *Redis
	owners []slotOwner
}

// slotOwner is a slot's primary, and its count of outages then.
type slotOwner struct {
	slot    int
	shard   *Shard
	outages uint64
}

// Custody notes the primaries of at least one slot.
func (r *Redis) Custody(slots ...int) *Custody {
	c := &Custody{redis: r}
	for _, keySlot := range slots {
		shard := r.Owner(keySlot)
		c.owners = append(c.owners, slotOwner{keySlot, shard, shard.Outages()})
	}
	return c
}

func (c *Custody) broken() bool {
	return slices.ContainsFunc(c.owners, func(h slotOwner) bool {
		return c.redis.Owner(h.slot) != h.shard || h.shard.Outages() != h.outages
	})
}

// Run runs a step that relies on a confirmed custody.
func (c *Custody) Run(pool *Pool, r *Request) Reply {
	switch {
	case c.redis.Cluster():
		return pool.Run(r)
	case c.broken():
		return Reply{Frame: resp.Refusal(ErrNewPrimary.Error()), Failed: true}
	}
	return pool.RunOn(c.owners[0].shard, r)
}

// Confirm returns once every replica that could be promoted has all that its primary had at
// the call. It waits for them for patience at most, which must be less than redis.timeout.
func (c *Custody) Confirm(patience time.Duration) error {
	var err error
	if c.redis.Cluster() {
		err = c.confirmShards(patience)
	}
	if c.broken() {
		return ErrNewPrimary
	}
	return err
}

// Confirming runs Confirm in the background.
func (c *Custody) Confirming(patience time.Duration) <-chan error {
	outcome := make(chan error, 1)
	c.redis.goroutines.Go(func() { outcome <- c.Confirm(patience) })
	return outcome
}

func (c *Custody) confirmShards(patience time.Duration) error {
	var taken sync.Map // the shards that a goroutine has taken on
	failures := make([]error, len(c.owners))
	var running sync.WaitGroup
	for i, h := range c.owners {
		running.Go(func() {
			// While a slot migrates, its keys are on two shards. Asking for a key that doesn't exist gets
			// an ASK redirect, and so finds the second shard.
			probe := c.redis.AdminPool(0).Run(&Request{Frame: resp.Frame("EXISTS", c.markIn(h.slot)), Slot: h.slot})
			for _, shard := range []*Shard{h.shard, cmp.Or(probe.Shard, h.shard)} {
				_, already := taken.LoadOrStore(shard, true)
				if !already && failures[i] == nil {
					failures[i] = c.confirmShard(shard, h.slot, patience)
				}
			}
		})
	}
	running.Wait()
	return cmp.Or(failures...)
}

func (c *Custody) markIn(keySlot int) string {
	return c.redis.Names.In(keySlot, "wait")
}

func (c *Custody) confirmShard(shard *Shard, keySlot int, patience time.Duration) error {
	private := c.redis.NewAdminPool(0, nil) // which connects only if it is used
	defer private.Close()
	wanted, err := c.redis.countPromotable(shard, private)
	if err != nil || wanted == 0 {
		return err
	}
	confirmed, err := c.wait(private, shard, keySlot, wanted, patience)
	if refused, ok := errors.AsType[errorReply](err); ok && refused.forbidden() {
		confirmed, err = c.redis.watchOffsets(shard, wanted, patience)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w, and it can't ask those of %s, for which its user needs +wait +set +del: %w", ErrUnreplicated, shard.Addr, err)
	case confirmed < wanted:
		return fmt.Errorf("%w, and only %d of the %d of %s confirmed within %v; mend the others, raise redis.timeout if they "+
			"are only slow, or remove any that is gone for good with CLUSTER FORGET", ErrUnreplicated, confirmed, wanted, shard.Addr, patience)
	}
	return nil
}

// wait returns how many replicas have caught up. WAIT covers only its own connection's writes, so a marker
// key is written just before it. If the shard redirects that write, another of its slots is tried.
func (c *Custody) wait(private *Pool, shard *Shard, keySlot, wanted int, patience time.Duration) (confirmed int, err error) {
	waitFrame := resp.Frame("WAIT", strconv.Itoa(wanted), strconv.FormatInt(max(patience.Milliseconds(), 1), 10))
	for _, candidate := range slices.AppendSeq([]int{keySlot}, c.redis.SlotsOf(shard)) {
		frames := slices.Concat(resp.Frame("EVAL", markLua, "1", c.markIn(candidate)), waitFrame)
		reply := private.RunOn(shard, &Request{Frame: frames, Extra: 1, Slot: candidate, Writes: true, Blocks: patience >= c.redis.timeout})
		if reply.Redirected && c.broken() {
			break
		}
		if reply.Redirected {
			continue
		}
		marked, waited := resp.Cut(reply.Frame)
		if err := errorIn(marked); err != nil { // a lost connection gives one error for both
			return 0, err
		}
		count, _ := resp.Int(waited)
		return int(count), errorIn(waited)
	}
	return 0, ErrNewPrimary
}

// watchOffsets is a slower wait, for a user that may run INFO but not WAIT.
func (r *Redis) watchOffsets(shard *Shard, wanted int, patience time.Duration) (confirmed int, err error) {
	deadline := mono.Now().Add(patience)
	first, err := r.replicationOf(shard)
	if err != nil {
		return 0, err
	}
	target, _ := strconv.ParseInt(first["master_repl_offset"], 10, 64)
	for confirmed < wanted && mono.Now() < deadline {
		time.Sleep(offsetsEvery)
		info, err := r.replicationOf(shard)
		if err != nil {
			return 0, err
		}
		if info["role"] != "master" || info["master_replid"] != first["master_replid"] {
			return 0, ErrNewPrimary
		}
		confirmed = 0
		for _, replica := range onlineReplicas(info) {
			if replica.offset >= target {
				confirmed++
			}
		}
	}
	return confirmed, nil
}
