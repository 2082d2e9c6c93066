package findings

// What a key is for decides which rules are safe for it.

import (
	"slices"
	"strings"
	"unicode"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

type role uint8

const (
	unknown role = iota
	lock
	limiter
	idGenerator
	queue
	session
	statistic
	stock
	// number is incremented, and its name doesn't say why. It may be an ID, a limit or a stock.
	number
)

var roleNames = [...]string{
	lock: "a lock", limiter: "a rate limiter", idGenerator: "an ID generator", queue: "a queue",
	session: "a session", statistic: "a counter", stock: "a stock or a balance", number: "a counter or an ID generator",
}

// The words of a name that tell.
var (
	lockWords    = strings.Fields("lock locks mutex redlock semaphore")
	limiterWords = strings.Fields("limiter ratelimit rl rlflx throttle quota attack")
	limitWords   = strings.Fields("rate limit limits") // which may also name a setting
	idWords      = strings.Fields("nextid seq sequence serial next")
	sessionWords = strings.Fields("sess session sessions sid")
	stockWords   = strings.Fields("stock inventory balance credits remaining seats tickets")
	// An ID or a limit may well be called a count, a total or hits, so only these words allow estimates.
	statisticWords = strings.Fields("views pageviews clicks likes visits stats metrics impressions")
)

// Purpose is what a key seems to be for.
type Purpose struct {
	role    role
	library string
	shares
}

// shares are of a key's commands, each from 0 to 1.
type shares struct {
	reads, scripts, increments, fieldIncrements, expiries, firstStores, queueing, trims, mergeable float64
}

func sharesOf(mix meter.Mix) (s shares, library *command.Library) {
	var total float64
	for _, weight := range mix {
		total += weight
	}
	for use, weight := range mix {
		add := func(to *float64, applies bool) {
			if applies {
				*to += weight / total
			}
		}
		add(&s.reads, use.Spec.Is(command.Cacheable|command.CacheableByKey))
		add(&s.scripts, use.Spec.Is(command.Lua) && use.Spec.Counter == nil)
		add(&s.increments, use.How.Increments())
		add(&s.fieldIncrements, use.How == command.FieldSum)
		add(&s.expiries, use.How.AboutExpiry() && use.How != command.ReadExists || use.How == command.GetEx || use.How == command.BoundedSum)
		add(&s.firstStores, use.How == command.FirstStore)
		add(&s.queueing, use.Spec.Queues())
		add(&s.trims, use.How == command.Trim)
		add(&s.mergeable, use.How != command.NoMerge)
		if use.Spec.Library != nil && weight > total/3 {
			library = use.Spec.Library
		}
	}
	return s, library
}

// Recognise goes by a key's commands and its name. In doubt it picks the purpose that allows less.
func Recognise(name string, mix meter.Mix) Purpose {
	s, library := sharesOf(mix)
	p := Purpose{shares: s}
	if library != nil {
		p.library = library.Name
	}
	words := nameWords(name)
	switch {
	case library != nil && library.Limits, hasAny(words, limiterWords):
		p.role = limiter
	case slices.Index(words, "bull") == 0 && s.scripts+s.queueing >= 0.5:
		p.role = queue
		p.library = "BullMQ"
	case hasAny(words, lockWords):
		p.role = lock
	case hasAny(words, stockWords):
		p.role = stock
	case s.increments >= 0.2:
		p.role = roleOfNumber(words, s)
	default:
		p.role = roleOfOther(words, s)
	}
	return p
}

// nameWords cuts a name at all but letters, and where a small one meets a capital.
func nameWords(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name[:min(len(name), maxName)] {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
}

func hasAny(words, telling []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(telling, word) })
}

func roleOfNumber(words []string, s shares) role {
	expires := s.expiries >= 0.05 && s.fieldIncrements == 0
	last := words[max(len(words)-1, 0):]
	switch {
	case hasAny(words, limitWords):
		return limiter
	case hasAny(words, idWords), hasAny(last, []string{"id", "ids"}):
		return idGenerator
	case hasAny(words, statisticWords) && !expires:
		return statistic
	case hasAny(words, statisticWords), !expires:
		return number
	}
	return limiter
}

func roleOfOther(words []string, s shares) role {
	switch {
	case s.firstStores >= 0.05:
		return lock
	case s.reads < 0.99 && hasAny(words, limitWords):
		return limiter
	case s.queueing >= 0.3 && s.trims < s.queueing/2: // a list that is trimmed is a feed
		return queue
	case hasAny(words, sessionWords), s.reads+s.expiries >= 0.9 && s.expiries >= 0.25 && s.reads >= 0.25:
		return session
	}
	return unknown
}

// String is empty if nothing tells.
func (p Purpose) String() string {
	if p.library == "" {
		return roleNames[p.role]
	}
	return roleNames[p.role] + " (" + p.library + ")"
}

// mustBeExact reports whether a stale read, an estimate or a second key would break the application.
func (p Purpose) mustBeExact() bool {
	return slices.Contains([]role{lock, limiter, idGenerator, queue, stock}, p.role)
}

// NextStep is what to do about a key that isn't handled, with no figures to go by.
func (p Purpose) NextStep(policy config.Policy, shards int) string {
	const (
		pace  = "If its callers don't wait for each other, a rule with pace: 10ms saves commands and stays exact. "
		batch = "Have the application batch its commands, or use several keys with a suffix and combine them when it reads."
	)
	exactly := pace
	if policy.Pace != config.PaceAuto || p.mergeable < 0.5 {
		exactly = ""
	}
	switch {
	case p.role == lock:
		return "A lock must stay one exact key. Have its clients wait longer between tries, with jitter."
	case p.role == limiter && p.increments > 0 && policy.Increments != config.IncrementsDeferred:
		return exactly + "Only if the limit may be overshot, increments: deferred saves most of them."
	case p.role == limiter:
		return "Have the application remember a refusal until the limit resets, so that it stops asking."
	case p.role == idGenerator:
		return exactly + "Or have each process reserve a block of IDs with INCRBY. An estimate would hand out one ID twice."
	case p.role == stock:
		return exactly + "Or have each process reserve several units at once. An estimate could hand out more than there is."
	case p.role == queue:
		return "A queue's keys must stay whole and together. Add and take jobs in batches, or spread them over several queues."
	case p.scripts >= 0.5:
		return "If its script only counts, list that in scripts.counters. If it often writes nothing, scripts: shared lets identical calls share a reply."
	case p.reads >= 0.4 && policy.Reads != config.ReadsCached:
		return "If its readers can be a moment behind, give it a rule with reads: cached. Read it by itself, outside transactions."
	case p.reads >= 0.4:
		return "Read it by itself, outside transactions, and always in the same way. If it changes too often for the cache, give its rule a max_stale."
	case p.role == statistic && policy.Increments != config.IncrementsDeferred:
		return exactly + "If its replies may be estimates, give it a rule with increments: deferred."
	case p.role == number && policy.Increments != config.IncrementsDeferred:
		return exactly + "Only if no ID, limit or stock depends on its replies, increments: deferred saves most of them."
	case shards > 1 && p.role == statistic && policy.Salt == 0:
		return "It has too few increments here to gain by deferring. A rule with salt: auto spreads it over the shards."
	}
	return exactly + batch
}
