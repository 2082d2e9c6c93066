// Package doctor checks a configuration against the live servers, and says of each
// problem what is lost and how to mend it.
//
//  1. It changes nothing: no key, script or setting in Redis, and no file or lock.
//  2. Servers are asked in parallel, and one that has failed to answer isn't asked again.
//  3. It shows no password and no value.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
)

type check struct {
	name  string
	needs func(*survey) bool // if it isn't met, an earlier check has failed
	run   func(*survey) assessment
}

// checks run, and are shown, in this order.
var checks = []check{
	{"files", always, checkFiles},
	{"reach", someServer, checkReach},
	{"certificates", always, checkCertificates},
	{"credentials", someAnswer, checkCredentials},
	{"topology", someLogin, checkTopology},
	{"version", somePrimary, checkVersion},
	{"rights", somePrimary, checkRights},
	{"tracking", somePrimary, checkTracking},
	{"eviction", somePrimary, checkEviction},
	{"journal", always, checkJournal},
}

// featureChecks returns the checks of the optional features that are configured. They run after those in
// checks.
func featureChecks(ctx context.Context, s *survey) (wanted []check) {
	if s.settings.Fleet != "" {
		wanted = append(wanted, check{"fleet", somePrimary, func(s *survey) assessment { return checkFleet(ctx, s) }})
	}
	if len(s.rules.replicated) > 0 {
		wanted = append(wanted, check{"replicas", somePrimary, func(s *survey) assessment { return checkReplicas(ctx, s) }})
	}
	if len(s.rules.acked) > 0 {
		wanted = append(wanted, check{"acks", somePrimary, checkAcks})
	}
	if len(s.settings.RateLimits()) > 0 {
		wanted = append(wanted, check{"limit", always, checkLimit})
	}
	return wanted
}

func always(*survey) bool        { return true }
func someServer(s *survey) bool  { return len(s.servers) > 0 }
func someAnswer(s *survey) bool  { return len(filter(s.servers, (*server).answered)) > 0 }
func someLogin(s *survey) bool   { return len(filter(s.servers, (*server).loggedIn)) > 0 }
func somePrimary(s *survey) bool { return len(s.usable()) > 0 }

// Examine runs every check. Failed checks go in the report; it returns an error only if ctx ends first.
func Examine(ctx context.Context, settings *config.Config) (Report, error) {
	return examineAt(ctx, settings, time.Now())
}

func examineAt(ctx context.Context, settings *config.Config, now time.Time) (Report, error) {
	s := &survey{settings: settings, rules: rulesOf(settings), now: now}
	s.discover(ctx)
	defer s.close()

	var report Report
	for _, check := range slices.Concat(checks, featureChecks(ctx, s)) {
		if check.needs(s) {
			report.results = append(report.results, result{check.name, check.run(s)})
		} else {
			report.skipped = append(report.skipped, check.name)
		}
	}
	if ctx.Err() != nil { // cancelling closes the connections, so the results would blame the servers
		return Report{}, fmt.Errorf("the checks were cut short: %w", context.Cause(ctx))
	}
	return report, nil
}
