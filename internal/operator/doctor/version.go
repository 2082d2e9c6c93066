package doctor

import (
	"slices"
	"strconv"
	"strings"
)

func checkVersion(s *survey) assessment {
	var versions []string
	for _, n := range s.usable() {
		versions = append(versions, n.helloField("server")+" "+n.helloField("version"))
	}
	slices.Sort(versions)
	return s.onPrimaries(strings.Join(slices.Compact(versions), ", "), func(n *server) []problem {
		const upgrade = "upgrade to Redis 7.0 or later, or to Valkey"
		version := n.helloField("version")
		first, _, _ := strings.Cut(version, ".")
		major, err := strconv.Atoi(first)
		switch {
		case err != nil:
			return []problem{{fail, "HELLO gives no version, so it is older than Redis 6, or a proxy, or hides the command",
				"RESP3, for clients and for tracking", upgrade + "; connect to it directly, and leave HELLO its name"}}
		case major < 7:
			return []problem{{warn, "Redis " + version + " is older than any that heatsink is tested with", "the assurance that heatsink's promises hold", upgrade}}
		}
		return nil
	})
}
