package doctor

import (
	"fmt"
	"slices"
	"strings"
)

func checkRights(s *survey) assessment {
	needs := s.needs()
	okText := fmt.Sprintf("%q has all that this configuration needs", s.user())
	reply := s.usable()[0].ask(probeFor("pttl", keyMatching("*"))...)
	if deniesKey(reply) {
		okText += "; only keys that its patterns cover are cached"
	}
	return s.onPrimaries(okText, func(n *server) (found []problem) {
		for _, need := range needs {
			found = append(found, s.checkNeed(n, need, probeFor)...)
		}
		found = append(found, s.checkHashes(n)...)
		found = append(found, s.checkEvents(n)...)
		if len(s.rules.split) > 0 {
			found = append(found, s.checkSplitting(n)...)
		}
		return found
	})
}

// prober returns a command by which to try a right.
type prober func(right, key string) []string

func (s *survey) checkNeed(n *server, need need, probe prober) []problem {
	var lacking, absent []string
	for _, command := range need.commands {
		reply := n.ask(probe(command, s.ownKey())...)
		switch {
		case refused(reply, "NOPERM") && !deniesKey(reply):
			lacking = append(lacking, "+"+command)
		case isUnknown(reply) && !slices.Contains(mayBeAbsent, command):
			absent = append(absent, strings.ToUpper(strings.ReplaceAll(command, "|", " ")))
		}
	}
	// Suggest a key pattern only if access to its key was really denied. If the user already has ~*, Redis
	// refuses an ACL SETUSER that adds another pattern.
	var untried string
	for _, keys := range need.keys {
		pattern := s.rules.aclPattern(s.settings.ShowGlob(keys.pattern))
		denied, tried := tryKey(n, keys, probe)
		switch {
		case !tried:
			untried = ", and until then its key patterns can't be checked"
		case denied && !slices.Contains(lacking, pattern):
			lacking = append(lacking, pattern)
		}
	}
	return s.missingProblems(need, lacking, absent, untried)
}

// missingProblems describes the rights that the user lacks, and the commands that are absent from the
// server.
func (s *survey) missingProblems(need need, lacking, absent []string, untried string) (found []problem) {
	if len(lacking) > 0 {
		rights := strings.Join(lacking, " ")
		found = append(found, problem{need.level, fmt.Sprintf("to %s, %q needs %s%s", need.job, s.user(), rights, untried), need.lost, s.grant(rights)})
	}
	if len(absent) > 0 {
		found = append(found, problem{need.level, fmt.Sprintf("to %s, heatsink needs %s, which Redis doesn't know", need.job, strings.Join(absent, ", ")),
			need.lost, "remove the rename-command lines from Redis's configuration, or ask its provider to allow the commands"})
	}
	return found
}

// tryKey reports whether access to keys.key is denied. tried is false if every command in tryWith was
// itself denied, which says nothing about the key.
func tryKey(n *server, keys keyNeed, probe prober) (denied, tried bool) {
	for _, command := range keys.tryWith {
		reply := n.ask(probe(command, keys.key)...)
		if deniesKey(reply) {
			return true, true
		}
		tried = tried || !refused(reply, "NOPERM")
	}
	return false, tried
}

// deniesKey reports whether reply is a NOPERM about a key, and not about a command. The wording varies
// with the version, but it is always "permissions to access" for a key, and "permissions to run" for a
// command.
func deniesKey(reply []byte) bool {
	return refused(reply, "NOPERM") && strings.Contains(text(reply), "permissions to access")
}

func (s *survey) grant(rights string) string { return "ACL SETUSER " + s.user() + " " + rights }
