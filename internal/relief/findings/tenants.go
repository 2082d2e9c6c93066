package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/report"
)

// A noisy tenant is one of several, with most of their load and many times the next one's.
const (
	severalTenants = 3
	noisyFactor    = 3
	// tenantDepth is how many words into a key a tenant's name may be.
	tenantDepth = 4
)

var tenantWords = []string{"tenant", "org", "account", "customer", "team", "workspace", "shop", "project"}

// noisy returns the first of some tenants as a finding with no subject, if it is one.
func (d *diagnosis) noisy(tenants []*group[string]) (f report.Finding, ok bool) {
	if len(tenants) < severalTenants {
		return f, false
	}
	top := &tenants[0].tally
	others := 0.0
	for _, tenant := range tenants[1:] {
		others += tenant.load
	}
	if !d.matters(top) || top.load < max(d.reached.all.load/2, noisyFactor*tenants[1].load) || keysOf(top.samples)[0].load >= hotShare*top.load {
		return f, false
	}
	return report.Finding{
		Code: "noisy_tenant", Severity: report.Warning,
		Summary: fmt.Sprintf("It is one of %d, and takes %s of all commands with no hot key: %.0f a second, where the next takes %.0f.",
			len(tenants), percent(top.load/d.reached.all.load), d.rate(top.load), d.rate(tenants[1].load)),
		Evidence: evidence{
			"tenants": float64(len(tenants)), "share": top.load / d.reached.all.load,
			"commands_per_second": d.rate(top.load), "next_per_second": d.rate(tenants[1].load), "others_per_second": d.rate(others),
		},
		Fix: d.capacityFor(top),
	}, true
}

// capacityFor knows that only a tenant whose keys share a hash tag can have a shard to itself.
func (d *diagnosis) capacityFor(tenant *tally) report.Fix {
	tags := groupBy(tenant.samples, func(s *sample) (string, bool) { return tagOf(s.name) })
	if len(tags) == 0 || tags[0].load < 0.9*tenant.load {
		fix := report.Fix{Advice: "Limit its rate. To have a shard of its own, its keys need one hash tag."}
		if len(d.Shards) > 1 {
			fix.Command = rebalance
		}
		return fix
	}
	tag := "{" + tags[0].by + "}"
	if slot.Of([]byte(tag)) != tags[0].latest().slot || show.Key(tag, "") != tag || strings.Contains(tag, "'") { // it is masked, or hard to quote
		tag = "{TAG}"
	}
	return report.Fix{Advice: "Limit its rate, or on a Cluster give its hash tag a shard to itself.", Command: rebalance + " --isolate '" + tag + "'"}
}

func (d *diagnosis) noisyTenants() (found []report.Finding) {
	users := groupBy(d.reached.all.samples, func(s *sample) (string, bool) { return s.user, s.user != "" })
	if f, ok := d.noisy(users); ok {
		f.Subject = "user " + show.Label(users[0].by)
		found = append(found, f)
	}
	// A tenant with most of the load is in the prefix that has most of it, at each depth.
	samples := d.reached.all.samples
	before := []string{}
	for place := 0; place < 2*tenantDepth && len(samples) >= enough; place += 2 {
		tenants := groupBy(samples, func(s *sample) (string, bool) {
			words := wordsOf(s.name)
			return strings.Join(words[:min(len(words), place+2)], ""), len(words) > place+2
		})
		if len(tenants) == 0 {
			break
		}
		prefix := tenants[0].by
		words := wordsOf(tenants[0].samples[0].name)
		if f, ok := d.noisy(similarPrefixes(tenants, place, before)); ok {
			f.Subject = show.Key(prefix, "") + "*"
			return append(found, withRateLimit(f, cmp.Or(tenants[0].samples[0].glob, show.Glob(prefix)+"*")))
		}
		samples = tenants[0].samples
		before = words[:place+1]
	}
	return found
}

// withRateLimit adds a rule to the finding that limits the tenant to twice the next tenant's rate. A noisy
// tenant has at least noisyFactor times that rate, so the limit takes effect.
func withRateLimit(f report.Finding, glob string) report.Finding {
	rate := math.Ceil(rounded(2 * f.Evidence["next_per_second"]))
	f.Fix.Advice += " The rate below is for each sidecar: divide it among them, or with a fleet name say per: fleet."
	f.Fix.Rule = ruleFor(glob, fmt.Sprintf("limit: {rate: %.0f, per: sidecar}", rate))
	f.Fix.SavesPerSecond = math.Round(f.Evidence["commands_per_second"] - rate)
	f.Fix.Price = "Its commands past the limit get an error."
	return f
}

// similarPrefixes keeps the prefixes whose keys continue with the same shape as the first prefix's, as
// tenants' keys do. It keeps none if the prefixes could just as well be kinds of key, such as user:* and
// post:*.
func similarPrefixes(prefixes []*group[string], place int, before []string) []*group[string] {
	restOf := func(s *sample) (string, bool) { return strings.Join(shapeOf(wordsOf(s.name))[place+1:], ""), true }
	rest := groupBy(prefixes[0].samples, restOf)[0].by
	named := len(before) > 0 && slices.Contains(tenantWords, strings.TrimSuffix(strings.ToLower(before[len(before)-1]), "s"))
	if !named && !hasDigit(wordsOf(prefixes[0].by)[place]) && strings.Trim(rest, separators+wildcard+"-") == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(prefixes), func(g *group[string]) bool {
		return !slices.ContainsFunc(g.samples, func(s *sample) bool { own, _ := restOf(s); return own == rest })
	})
}
