// Package doctor checks a configuration against the live servers, and says of each
// problem what is lost and how to mend it.
//
//  1. It changes nothing: no key, script or setting in Redis, and no file or lock.
//  2. Servers are asked side by side, and one that has failed to answer isn't asked again.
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
	run   func(*survey) verdict
}

// checks run, and are shown, in this order.
var checks = []check{
	{"files", nothing, checkFiles},
	{"reach", someServer, checkReach},
	{"certificates", nothing, checkCertificates},
	{"credentials", someAnswer, checkCredentials},
	{"topology", someAdmission, checkTopology},
	{"version", somePrimary, checkVersion},
	{"rights", somePrimary, checkRights},
	{"tracking", somePrimary, checkTracking},
	{"eviction", somePrimary, checkEviction},
	{"journal", nothing, checkJournal},
}

// featureChecks follow the others. One whose feature isn't configured isn't mentioned.
func featureChecks(ctx context.Context, s *survey) (wanted []check) {
	if s.settings.Fleet != "" {
		wanted = append(wanted, check{"fleet", somePrimary, func(s *survey) verdict { return checkFleet(ctx, s) }})
	}
	if len(s.rules.replicated) > 0 {
		wanted = append(wanted, check{"replicas", somePrimary, func(s *survey) verdict { return checkReplicas(ctx, s) }})
	}
	if len(s.settings.RateLimits()) > 0 {
		wanted = append(wanted, check{"limit", nothing, checkLimit})
	}
	return wanted
}

func nothing(*survey) bool         { return true }
func someServer(s *survey) bool    { return len(s.servers) > 0 }
func someAnswer(s *survey) bool    { return len(those(s.servers, (*server).answered)) > 0 }
func someAdmission(s *survey) bool { return len(those(s.servers, (*server).admitted)) > 0 }
func somePrimary(s *survey) bool   { return len(s.usable()) > 0 }

// Examine runs every check. What it finds wrong is in the report, and is no error.
func Examine(ctx context.Context, settings *config.Config) (Report, error) {
	return examineAt(ctx, settings, time.Now())
}

func examineAt(ctx context.Context, settings *config.Config, now time.Time) (Report, error) {
	s := &survey{settings: settings, rules: rulesOf(settings), now: now}
	s.explore(ctx)
	defer s.close()

	var report Report
	for _, check := range slices.Concat(checks, featureChecks(ctx, s)) {
		if check.needs(s) {
			report.results = append(report.results, result{check.name, check.run(s)})
		} else {
			report.skipped = append(report.skipped, check.name)
		}
	}
	if ctx.Err() != nil { // which has made every server look dead
		return Report{}, fmt.Errorf("the checks were cut short: %w", context.Cause(ctx))
	}
	return report, nil
}
