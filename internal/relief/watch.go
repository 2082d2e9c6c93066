package relief

// What is measured of a hot key, for people. None of it decides how a command is routed.

import (
	"math"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/forecast"
	"github.com/heatsink/heatsink/internal/relief/incident"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/report"
)

// watch is the measurements of one key. It outlasts the states that a reload replaces.
type watch struct {
	meter   meter.Key
	callers meter.Callers
	// leader is the first key of a script that names this one too. The calls are metered there.
	leader atomic.Pointer[watch]

	// failure is the code of the latest error that one of its commands got.
	failure atomic.Pointer[string]

	mu       sync.Mutex
	history  []float32 // requests a second, oldest first
	reviewed meter.Reading
}

// NoteFailure keeps only the error's code, since the rest may quote a value.
func (w *watch) NoteFailure(reply []byte) {
	w.meter.Fail()
	code := string(errorCode.Find(resp.Text(reply)))
	w.failure.Store(&code)
}

var errorCode = regexp.MustCompile(`^[A-Z]{1,20}\b`)

// witness has the failure of an op's call counted on its first key.
func (op *Op) witness(call *pipeline.Call) {
	if len(op.counted) == 0 {
		return
	}
	if key := stateOf(op.counted[0]); key != nil {
		call.Witness = key.watch
	}
}

// reading is the key's own, or its leader's if it has no other commands.
func (w *watch) reading(now mono.Time) meter.Reading {
	own := w.meter.Read(now)
	if leader := w.leader.Load(); leader != nil && own.Commands == 0 {
		return leader.meter.Read(now)
	}
	return own
}

// review is for once a second. It returns the clients' commands since the last, and how many of those were saved.
func (w *watch) review(now mono.Time, perSecond float64, rank int) (commands, saved float64) {
	w.callers.Age(perSecond, rank)
	reading := w.reading(now)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history = slices.Delete(w.history, 0, max(len(w.history)+1-report.HistoryLength, 0))
	w.history = append(w.history, float32(perSecond))
	before := w.reviewed
	w.reviewed = reading
	return max(reading.Commands-before.Commands, 0), max(reading.CommandsSaved-before.CommandsSaved, 0)
}

func (w *watch) lastMinute() []float64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	history := make([]float64, len(w.history))
	for i, rate := range w.history {
		history[i] = math.Round(float64(rate))
	}
	return history
}

// reviewKeys is for once a second.
func (e *Engine) reviewKeys() {
	now := mono.Now()
	var hot []incident.Sighting
	for _, rate := range e.detector.Hottest(math.MaxInt) {
		if !rate.Hot {
			continue
		}
		s := incident.Sighting{Key: e.measure(rate, now), Quiet: rate.Quiet}
		s.Commands, s.Saved = rate.State.review(now, s.Key.PerSecond(), len(hot))
		if rate.Quiet == 0 {
			e.describe(rate.State, &s.Key)
		}
		hot = append(hot, s)
	}
	e.incidents.Review(time.Now(), hot)
	if settings := e.Settings(); settings.Observing() || len(hot) > 0 {
		e.roundTrips.update(e.redis.Stats())
	}
}

// Incidents returns up to n of the last day's largest surges, newest first.
func (e *Engine) Incidents(n int) []report.Incident { return e.incidents.Largest(n) }

// meterOf is for the mechanisms that work on cold keys too, and returns nil for those.
func (e *Engine) meterOf(db int, name string) *meter.Key {
	if key := stateOf(e.detector.Find(db, []byte(name))); key != nil {
		return &key.meter
	}
	return nil
}

// metered returns the keys that an op is counted on. A script that may go as one with others does so by its first key.
func (op *Op) metered() []*countedKey {
	if len(op.counted) > 1 && op.Spec.Is(command.Lua) {
		if key := stateOf(op.counted[0]); key != nil && (op.Spec.Counter != nil || key.mayShare(op.Spec)) {
			return op.counted[:1]
		}
	}
	return op.counted
}

// meterOffer follows the detector, for an op that has a key with a state.
func (c *Conn) meterOffer(op *Op) {
	metered := op.metered()
	keys := len(metered)
	if gather := c.Queue.Gather(); gather != nil {
		keys *= gather.Parts
	}
	for i, counted := range op.counted {
		key := stateOf(counted)
		if key == nil {
			continue
		}
		if key.callers.Wants() {
			key.callers.Add(meter.Use{Spec: op.Spec, How: op.Spec.Merging(op.Args).How}, c.caller.Caller(), op.Spec.FirstMember(op.Args))
		}
		if i >= len(metered) {
			key.leader.Store(stateOf(metered[0]).watch)
			continue
		}
		key.meter.Offer(op.Spec.Cost(), keys)
		if key.shadow != nil {
			c.foresee(op, key)
		}
	}
}

// meterTransaction counts MULTI and EXEC on the key of a transaction's first command, once that has been offered.
func (op *Op) meterTransaction(sent bool) {
	if len(op.counted) == 0 {
		return
	}
	key := stateOf(op.counted[0])
	if key == nil {
		return
	}
	for range command.TransactionCost {
		key.meter.Offer(1, 1)
	}
	if sent {
		key.meter.Send(command.TransactionCost)
	}
	if op.foreseenSaved {
		key.meter.Foresee(command.TransactionCost)
	}
}

// meterEach tells the meter of each of an op's keys what became of it.
func (op *Op) meterEach(count func(k *meter.Key, cost int)) {
	for _, counted := range op.metered() {
		if key := stateOf(counted); key != nil {
			count(&key.meter, op.Spec.Cost())
		}
	}
}

// goesAlone reports whether an op that has come to Before is sent as it is. Otherwise its mechanism meters what it sends.
func (op *Op) goesAlone() bool { return op.accounted == nil && op.hazards&pipeline.MayRerun == 0 }

// shadow follows what active mode would do for a key that is under observe.
type shadow struct {
	*forecast.Key
	// refusing is set if the last call of a script that may share said no, and so presumably wrote nothing.
	refusing atomic.Bool
}

func newShadow(settings *config.Config, policy config.Policy) *shadow {
	return &shadow{Key: forecast.New(settings, policy)}
}

func (c *Conn) foresee(op *Op, key *keyState) {
	foreseen := forecast.Command{
		Spec: op.Spec, Args: op.Args, Client: c.ID(), Overlaps: op.InMulti || !c.Queue.Empty(), InTransaction: op.InMulti,
		Shares: key.mayShare(op.Spec) && key.shadow.refusing.Load(),
	}
	if len(op.metered()) == 1 {
		foreseen.Merging = op.Spec.Merging(op.Args)
	} else if !op.Spec.Is(command.CacheableByKey) || slices.ContainsFunc(op.counted, func(k *countedKey) bool { return stateOf(k) == nil }) {
		return
	}
	saving := op.Spec.Cost() - key.shadow.Cost(&foreseen, mono.Now(), c.engine.roundTrips.of(c.Redis.Owner(max(op.Slot, 0)).Addr))
	key.meter.Foresee(saving)
	op.foreseenSaved = saving > 0
}

// noteRefusal takes the reply to a call that may share. Such scripts say no with 0 or nil, alone or first in a list.
func (s *shadow) noteRefusal(reply []byte) {
	if first := resp.Elements(reply); len(first) > 0 {
		reply, _ = resp.Cut(first)
	}
	n, isNumber := resp.Int(reply)
	s.refusing.Store(isNumber && n == 0 || resp.IsNull(reply))
}

// roundTrips is each shard's median latency in the last second in which it had commands.
type roundTrips struct {
	medians atomic.Pointer[map[string]time.Duration]
	before  []report.Shard
}

// usualRoundTrip stands in until there is a measurement.
const usualRoundTrip = 200 * time.Microsecond

func (r *roundTrips) update(shards []report.Shard) {
	medians := map[string]time.Duration{}
	for _, shard := range shards {
		window := shard.Latency
		if i := slices.IndexFunc(r.before, func(s report.Shard) bool { return s.Generation == shard.Generation && s.Addr == shard.Addr }); i >= 0 {
			window = window.Since(r.before[i].Latency)
		}
		median, measured := window.Quantile(0.5)
		if !measured {
			median = r.of(shard.Addr)
		}
		medians[shard.Addr] = median
	}
	r.before = shards
	r.medians.Store(&medians)
}

func (r *roundTrips) of(addr string) time.Duration {
	if medians := r.medians.Load(); medians != nil && (*medians)[addr] > 0 {
		return (*medians)[addr]
	}
	return usualRoundTrip
}
