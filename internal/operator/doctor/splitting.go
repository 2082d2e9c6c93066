package doctor

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// splitNeed is all that splitting takes, besides MULTI and EXEC: what its scripts call,
// and the clients' own commands, which heatsink runs on the parts for them.
func (s *survey) splitNeed() need {
	commands := words("eval info time type exists get getrange set rename unlink pttl pexpire persist spop hpttl")
	return need{fail, "split", "collections aren't split, and commands on one that already is can fail",
		slices.Concat(commands, command.OnParts()), slices.Concat(s.own("eval"), theirs(s.rules.split, "eval"))}
}

// checkSplitting tries the rights in a transaction that is bound to fail, since no argument
// makes Redis refuse an SADD. The ACL is applied as each command is queued.
func (s *survey) checkSplitting(n *server) []problem {
	need := s.splitNeed()
	exec := n.ask("EXEC") // first, since nothing else would end the transaction
	if isUnknown(exec) {
		return s.unmet(need, nil, words("EXEC"), "")
	}
	var lacking []string
	if strings.Contains(text(exec), "NOPERM") { // after EXECABORT
		lacking = words("+exec")
	}
	multi := n.ask("MULTI")
	switch {
	case isUnknown(multi):
		return s.unmet(need, lacking, words("MULTI"), "")
	case refused(multi, "NOPERM"):
		return s.unmet(need, append(words("+multi"), lacking...), nil, ", and until then its other rights can't be checked")
	case text(multi) == "OK":
		defer n.ask("EXEC") // which discards it, even if it is denied
		// A GET without a key is refused as it is queued, which makes Redis abort the transaction.
		reply := n.ask("GET")
		if isError(reply) {
			return append(s.unmet(need, lacking, nil, ""), s.checkNeed(n, need, queuedProbe)...)
		}
	}
	return []problem{{warn, "couldn't check the rights to split, since a transaction didn't go as it does in Redis",
		"the assurance that collections can be split", "see that redis.url leads to Redis itself, and not to a proxy"}}
}

// queuedProbe is never run, so it needs only enough arguments.
func queuedProbe(right, key string) []string {
	switch right {
	case "eval":
		return []string{"EVAL", "return", "1", key}
	case "hpttl":
		return []string{"HPTTL", key, "FIELDS", "1", "field"}
	}
	args := []string{right}
	spec := command.Lookup([][]byte{[]byte(right)})
	for !spec.Accepts(len(args)) {
		args = append(args, key)
	}
	return args
}
