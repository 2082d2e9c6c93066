package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/config"
)

// newerCommands are those that only some servers have. One that lacks a command refuses a whole ACL SETUSER that names it.
var newerCommands = words("hpttl waitaof")

// ACL returns the command that gives heatsink's user every right that settings need, and the newer rights
// that it leaves out because no server could be asked about them. It sets no password.
func ACL(ctx context.Context, settings *config.Config) (command string, unsure []string) {
	s := &survey{settings: settings, rules: rulesOf(settings)}
	s.discover(ctx)
	defer s.close()
	user := cmp.Or(settings.Redis.Username, "heatsink")
	if s.direct != nil {
		user = cmp.Or(s.direct.Own.Username, user)
	}
	rights := s.everyRight()
	if !slices.Contains(rights, "+scan") { // for unsalt --all, whatever the rules
		rights = append(rights, "+scan")
	}
	// Redis says that it doesn't know a command before it asks who is calling, so this needs no login.
	servers := filter(s.servers, func(n *server) bool { return n.answered() && !n.isSentinel })
	for _, name := range newerCommands {
		lacks := func(n *server) bool { return isUnknown(n.ask(probeFor(name, s.ownKey())...)) }
		switch {
		case len(servers) == 0:
			unsure = append(unsure, "+"+name)
		case !slices.ContainsFunc(servers, lacks):
			rights = append(rights, "+"+name)
		}
	}
	return fmt.Sprintf("ACL SETUSER %s on ~* %s", user, strings.Join(rights, " ")), unsure
}
