package counter

import (
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// retryDeniedAfter spaces out the tries at a batch form that Redis has refused,
// since each one lands in its ACL LOG.
const retryDeniedAfter = time.Minute

// action is what the evidence allows for a command.
type action uint8

const (
	sendAsIs     action = iota // its reply is the next evidence
	renewAsIs                  // the same, for one command while the rest carry on
	tryBatchForm               // send it alone as INCRBY, to learn whether that form is allowed
	combine                    // merge, defer or salt it
)

// moment is when a command was sent.
type moment struct {
	grant      acl.Grant
	overwrites epoch.Stamp
}

// evidence is what Redis has lately accepted from one identity on one counter. An increment is
// combined with others only while that shows that Redis would take it. An ACL can allow INCR
// and not INCRBY, or the reverse, so each form has its own grant.
type evidence struct {
	maxAge     time.Duration
	batchForm  command.Form
	overwrites *epoch.Clock

	grants          [command.Forms]acl.Grant
	latest          acl.Grant // of the last command that was answered
	nextTry         [command.Forms]mono.Time
	batchFormDenied bool

	valueSafe bool        // it was an integer far from the limits
	valueAsOf epoch.Stamp // of overwrites
}

func (e *evidence) allows(form command.Form, now mono.Time) bool {
	return e.grants[form].Holds(now, e.maxAge)
}

// due reports whether it is time for one command to renew a form's grant.
func (e *evidence) due(form command.Form, now mono.Time) bool {
	return now.Sub(e.grants[form].At()) >= e.maxAge*7/10 && now >= e.nextTry[form]
}

func (e *evidence) judge(form command.Form, now mono.Time) action {
	switch {
	case !e.allows(form, now):
		return sendAsIs
	case e.due(form, now):
		return renewAsIs
	case form == command.Get:
		return combine
	case !e.valueSafe || !e.overwrites.Unchanged(e.valueAsOf):
		return sendAsIs
	case e.due(e.batchForm, now):
		return tryBatchForm
	case !e.allows(e.batchForm, now):
		return sendAsIs
	}
	return combine
}

// claim is judge for a caller that will act, so that the next one isn't given the same errand.
func (e *evidence) claim(form command.Form, now mono.Time) action {
	next := e.judge(form, now)
	switch next {
	case renewAsIs:
		e.nextTry[form] = now.Add(e.maxAge / 8)
	case tryBatchForm:
		e.nextTry[e.batchForm] = now.Add(e.maxAge / 8)
	}
	return next
}

func (e *evidence) noteReply(form command.Form, sent moment, accepted bool) {
	if !sent.grant.SameRights(e.latest) { // start afresh, and try again what was denied
		e.batchFormDenied = false
		clear(e.grants[:])
		clear(e.nextTry[:])
	}
	e.latest = sent.grant
	if accepted {
		e.grants[form] = sent.grant
	} else {
		e.grants[form] = acl.Grant{}
	}
}

func (e *evidence) noteValue(sent moment, safe bool) {
	e.valueSafe = safe
	e.valueAsOf = sent.overwrites
}

func (e *evidence) noteDenied(now mono.Time) {
	e.batchFormDenied = true
	e.nextTry[e.batchForm] = now.Add(retryDeniedAfter)
}
