package command

import "github.com/heatsink/heatsink/internal/redis/resp"

// Form tells apart the commands on a counter, since an ACL can.
type Form uint8

// The forms. Forms is one more than the greatest.
const (
	Incr Form = iota + 1
	IncrBy
	Decr
	DecrBy
	HIncrBy
	Get
	Forms
)

// MaxDelta bounds an increment that may be added to others, so that sums stay
// far from overflow.
const MaxDelta = 1 << 31

// Delta is an increment that may be added to others.
type Delta struct {
	Form  Form
	Field []byte // for HIncrBy
	By    int64
}

// Delta reads an increment. It fails for any other command, and for one that is
// malformed or too large, which is then an ordinary write.
func (s *Spec) Delta(args [][]byte) (Delta, bool) {
	if !s.Is(Increments) || !s.Accepts(len(args)) {
		return Delta{}, false
	}
	delta := Delta{Form: s.form, By: 1}
	ok := true
	if len(args) > 2 {
		delta.By, ok = resp.ParseInt(args[len(args)-1])
	}
	if !ok || delta.By > MaxDelta || delta.By < -MaxDelta {
		return Delta{}, false
	}
	if s.form == Decr || s.form == DecrBy {
		delta.By = -delta.By
	}
	if s.form == HIncrBy {
		delta.Field = args[2]
	}
	return delta, true
}
