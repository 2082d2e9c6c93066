package buffer

import (
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// retryDeniedAfter spaces out the tries at a batch form that Redis has refused,
// since each one lands in its ACL LOG.
const retryDeniedAfter = time.Minute

// verdict is what a proof allows a command.
type verdict uint8

const (
	sendAsIs     verdict = iota // its reply is the next proof
	renewAsIs                   // the same, for one command while the rest carry on
	tryBatchForm                // send it alone as INCRBY, to prove that form
	proven
)

// moment is when a command was sent.
type moment struct {
	at     mono.Time
	rights epoch.Stamp // of Redis.Everything
	others epoch.Stamp // of the key's writes that aren't increments
}

// proof is what Redis has lately accepted from one identity on one counter. An
// ACL can allow INCR and not INCRBY, or the reverse, so each form has its own.
type proof struct {
	maxAge                 time.Duration
	batchForm              command.Form
	everything, otherClock *epoch.Clock

	rights          epoch.Stamp // what acceptedAt is good for
	acceptedAt      [command.Forms]mono.Time
	nextTry         [command.Forms]mono.Time
	batchFormDenied bool

	valueSafe bool // it was an integer far from the limits, as of others
	others    epoch.Stamp
}

func (p *proof) holds(form command.Form, now mono.Time) bool {
	return now.Sub(p.acceptedAt[form]) < p.maxAge && p.everything.Unchanged(p.rights)
}

// due reports whether it is time for one command to renew a form's proof.
func (p *proof) due(form command.Form, now mono.Time) bool {
	return now.Sub(p.acceptedAt[form]) >= p.maxAge*7/10 && now >= p.nextTry[form]
}

func (p *proof) judge(form command.Form, now mono.Time) verdict {
	switch {
	case !p.holds(form, now):
		return sendAsIs
	case p.due(form, now):
		return renewAsIs
	case form == command.Get:
		return proven
	case !p.valueSafe || !p.otherClock.Unchanged(p.others):
		return sendAsIs
	case p.due(p.batchForm, now):
		return tryBatchForm
	case !p.holds(p.batchForm, now):
		return sendAsIs
	}
	return proven
}

// claim is judge for a caller that will act on the verdict.
func (p *proof) claim(form command.Form, now mono.Time) verdict {
	next := p.judge(form, now)
	switch next {
	case renewAsIs:
		p.nextTry[form] = now.Add(p.maxAge / 8)
	case tryBatchForm:
		p.nextTry[p.batchForm] = now.Add(p.maxAge / 8)
	}
	return next
}

func (p *proof) noteRight(form command.Form, sent moment, accepted bool) {
	if sent.rights != p.rights {
		p.rights, p.batchFormDenied = sent.rights, false
		clear(p.acceptedAt[:])
		clear(p.nextTry[:])
	}
	if p.acceptedAt[form] = 0; accepted {
		p.acceptedAt[form] = sent.at
	}
}

func (p *proof) noteValue(sent moment, safe bool) { p.valueSafe, p.others = safe, sent.others }

func (p *proof) noteDenied(now mono.Time) {
	p.batchFormDenied, p.nextTry[p.batchForm] = true, now.Add(retryDeniedAfter)
}
