package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// checkLimit lists the rate limits, and warns of any that isn't enforced because the mode is observe. The
// other checks ignore the mode.
func checkLimit(s *survey) (v assessment) {
	var caps []string
	limits := s.settings.RateLimits()
	for _, pattern := range slices.Sorted(maps.Keys(limits)) {
		among := "each sidecar"
		if limits[pattern].PerFleet {
			among = fmt.Sprintf("the whole of fleet %q", s.settings.Fleet)
		}
		capped := fmt.Sprintf("%s to %s a second for %s", s.settings.ShowGlob(pattern), count(limits[pattern].Rate, "command", "commands"), among)
		caps = append(caps, capped)
		if s.settings.PolicyFor([]byte(keyMatching(pattern))).Observe {
			v.add(problem{warn, "the mode is observe, so nothing caps " + capped, "commands on those keys reach Redis at any rate",
				"set mode: active on that rule, and on any earlier one that has those keys observed"})
		}
	}
	v.okText = "caps " + strings.Join(caps, "; ")
	return v
}
