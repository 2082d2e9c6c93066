package merge

// The recipes for increments.

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

func digits(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

func incrByFrame(k *Key, by int64) []byte {
	return resp.Frame("INCRBY", k.name, strconv.FormatInt(by, 10))
}

// withAmount returns the run's first command, with the argument at i replaced by amount.
func (r *run) withAmount(i int, amount int64) outgoing {
	args := slices.Clone(r.first().arguments())
	args[i] = digits(amount)
	return r.first().with(args)
}

// number returns the new value in the reply to an increment.
func (c *Command) number(reply []byte) (n int64, ok bool) {
	switch {
	case resp.IsError(reply):
		return 0, false
	case c.How == command.Counting:
		return count(c.Spec.Counter, reply)
	case c.How == command.ScoreSum:
		return resp.ParseInt(resp.Text(reply))
	case c.How == command.BoundedSum:
		n, _, ok = parseIncrEx(reply)
		return n, ok
	}
	return resp.Int(reply)
}

// running returns what gives each member that adds its own value, in turn, once the last value is known.
func (r *run) running() *buffer.Sum {
	sum := new(buffer.Sum)
	sum.Add(r.sum)
	return sum
}

// sameSign keeps signs apart, because a mixed sum can hide an overflow.
func sameSign(r *run, c *Command) bool { return c.By < 0 == (r.first().By < 0) }

func sameField(r *run, c *Command) bool {
	return sameSign(r, c) && bytes.Equal(c.field(), r.first().field())
}

func absorbsGet(_ *run, c *Command) bool { return c.Spec.IsGet() }

// sendSum sends a GET too, if it has absorbed any. That proves the right, and answers them all if the sum fails.
func sendSum(r *run) []outgoing {
	sends := []outgoing{{incrBy, incrByFrame(r.key, r.sum)}}
	if get := r.absorbed(); get != nil {
		sends = append(sends, get.outgoing())
	}
	return sends
}

func sendFieldSum(r *run) []outgoing { return []outgoing{r.withAmount(3, r.sum)} }

func answerSum(r *run, results [][]byte, w *replies) {
	last, added := resp.Int(results[0])
	sum := r.running()
	for _, c := range r.members {
		switch {
		case c.How != r.how && added:
			c.reply = w.made(resp.AppendBulkInt(w.bytes, sum.Reply(0, last)))
		case c.How != r.how:
			c.reply = results[1]
		case added:
			c.reply = w.counts(c, sum.Reply(c.By, last))
		default:
			c.fail(results[0])
		}
	}
}

// fail gives a member its sum's error. But Redis might take some members alone: another writer may have put the
// value so near a limit that only their sum overflows, or an ACL may have lost INCRBY and kept INCR.
func (c *Command) fail(refusal []byte) {
	c.reply = refusal
	if !c.op.isTransaction() && resp.HasError(refusal, "ERR increment or decrement would overflow", "NOPERM") {
		c.op.refusal = bytes.Clone(refusal)
	}
}

func sendScoreSum(r *run) []outgoing { return []outgoing{r.withAmount(2, r.sum)} }

func answerScores(r *run, results [][]byte, w *replies) {
	answerAlike(r, results, w)
	last, err := strconv.ParseFloat(string(resp.Text(results[0])), 64)
	if err != nil {
		return
	}
	sum := r.running()
	for _, c := range r.members {
		score := last + float64(sum.Reply(c.By, 0))
		switch text := strconv.FormatFloat(score, 'f', -1, 64); {
		case score == last: // Redis's own words, which may be "inf"
		case w.resp3:
			c.reply = w.made(append(w.bytes, ","+text+"\r\n"...))
		default:
			c.reply = w.made(resp.AppendBulk(w.bytes, text))
		}
	}
}

// pieces returns how many members each INCREX stands for. At a bound, Redis refuses an amount whole. So each
// piece is half of what is left, and then those that Redis takes add up to exactly the members that fit.
func (r *run) pieces() (pieces []int64) {
	left := int64(len(r.members))
	if !r.first().Bounded {
		return []int64{left}
	}
	for left > 0 {
		piece := (left + 1) / 2
		pieces = append(pieces, piece)
		left -= piece
	}
	return pieces
}

func sendPieces(r *run) (sends []outgoing) {
	c := r.first()
	args := slices.Clone(c.arguments())
	if i := slices.IndexFunc(args[2:], func(arg []byte) bool { return resp.Is(arg, "byint") }); i >= 0 {
		args = slices.Delete(args, 2+i, 4+i)
	}
	for _, piece := range r.pieces() {
		sends = append(sends, c.with(append(args, []byte("BYINT"), digits(piece*c.By))))
	}
	return sends
}

// parseIncrEx reads the key's new value, and what was added to it.
func parseIncrEx(reply []byte) (value, added int64, ok bool) {
	if reply[0] != '*' {
		return 0, 0, false
	}
	pair := slices.Collect(resp.All(resp.Elements(reply)))
	if len(pair) != 2 {
		return 0, 0, false
	}
	value, isValue := resp.Int(pair[0])
	added, isAmount := resp.Int(pair[1])
	return value, added, isValue && isAmount
}

func answerPieces(r *run, results [][]byte, w *replies) {
	var last, left int64
	for _, result := range results {
		value, added, ok := parseIncrEx(result)
		if !ok {
			answerAlike(r, [][]byte{result}, w)
			return
		}
		last = value
		left += added
	}
	for _, c := range r.members {
		added := c.By
		if left == 0 {
			added = 0
		}
		left -= added
		c.reply = w.made(resp.AppendInt(resp.AppendInt(resp.AppendArray(w.bytes, 2), last-left), added))
	}
}
