package counter

import "sync/atomic"

// A fold costs Redis several commands, so deferring a trickle would cost more than it saves. So would deferring a
// key whose other commands keep calling for folds. A source opens only at a rate that pays, and ends once it
// has lost its credit. All amounts are in commands.
const (
	// FoldCost is that of a usual fold.
	FoldCost = 8
	// A hash's field costs more: to ask for its own expiry at each fold, and to open and end its source.
	fieldFoldCost, fieldSourceCost = FoldCost + 1, 20
	// MinOffered is what one interval must bring for a source to open.
	MinOffered = 2 * FoldCost
	// A source starts with firstCredit, and can save up maxCredit.
	firstCredit, maxCredit = 6 * FoldCost, 32 * FoldCost
	// For each that a source has lost, restPerLoss go by before the next. So all the tries together cost Redis 2% more.
	restPerLoss = 64
)

// payoff is the account of a deferral. Apart from the atomic fields, it is only for a Flusher's methods.
type payoff struct {
	offered, saved atomic.Int64 // since the last tick
	unpaid         atomic.Bool
	// rest is what must go by before a source opens. It is the whole key's, since a hash may keep changing its fields.
	rest    *atomic.Int64
	credit  int64
	ofField bool
}

func (p *payoff) resting() bool { return p.rest.Load() > 0 }

// tick returns what has been offered since the last.
func (p *payoff) tick() (offered int64) {
	offered = p.offered.Swap(0)
	if p.resting() {
		p.rest.Add(-offered)
	}
	p.credit = min(p.credit+p.saved.Swap(0), maxCredit)
	return offered
}

// worthOpening is for a tick with no source.
func (p *payoff) worthOpening(offered int64) bool {
	worth := offered >= MinOffered && !p.resting()
	if offered > 0 {
		p.unpaid.Store(!worth)
	}
	p.credit = firstCredit
	return worth
}

func (p *payoff) chargeFold() {
	if p.ofField {
		p.credit -= fieldFoldCost
	} else {
		p.credit -= FoldCost
	}
}

// spent is for a tick with a source, and reports whether that should end.
func (p *payoff) spent() bool { return p.credit < 0 }

// settle follows a source's end. A field's sources can come and go each second, so even their small losses count.
func (p *payoff) settle() {
	loss := firstCredit - p.credit // reads may have forced many folds since the last tick
	if p.ofField {
		loss += fieldSourceCost
	}
	if p.spent() || p.ofField && loss > 0 {
		p.rest.Store(max(p.rest.Load(), 0) + restPerLoss*loss)
		p.unpaid.Store(true)
	}
}
