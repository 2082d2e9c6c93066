package findings

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

var ruleGlob = regexp.MustCompile(`match: "(.*)"`)

func TestNoFindingShowsASecret(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"Xk3fQ9z_Lp0Vb7-Rt2mYw8HcJd5NgA1u", "123e4567-e89b-42d3-a456-426614174000"} {
		for _, scene := range []struct {
			code    string
			hasRule bool
			command func(i int) string
		}{
			{"hot_key", true, func(int) string { return "GET sess:" + secret }},
			{"hot_key", true, func(int) string { return "GET " + secret }},
			{"hot_key", true, func(int) string { return "GET " + secret + strings.Repeat(":long", 40) }},
			{"hot_key", true, func(int) string { return "GET " + strings.Repeat("long:", 29) + secret }}, // which is cut
			{"moving_hotspot", true, func(i int) string { return fmt.Sprintf("INCR views:%s:%d", secret, 7+i/600) }},
			{"hot_tag", false, func(i int) string { return fmt.Sprintf("GET {%s}:item:%d", secret, i*7919%500) }},
			{"noisy_tenant", true, func(i int) string {
				return fmt.Sprintf("GET tenant:%s:item:%d", []string{"7", "8", secret}[min(i%20, 2)], i*7919%499)
			}},
			{"noisy_tenant", false, func(i int) string {
				return fmt.Sprintf("%s@GET item:%d", []string{"ann", "bob", secret}[min(i%20, 2)], i*7919%499)
			}},
		} {
			last := scene.command(2999)
			diagnosis := traffic{commands: 3000, shards: 3, command: scene.command}.diagnose(t)
			shown, err := json.Marshal(diagnosis)
			found := diagnosis.with(scene.code)
			if err != nil || len(found) != 1 || strings.Contains(string(shown), secret[4:12]) || strings.Contains(string(shown), secret[24:]) {
				t.Errorf("%s: %v\n%s", last, err, shown)
				continue
			}
			rule := ruleGlob.FindStringSubmatch(found[0].Fix.Rule)
			if scene.hasRule && (rule == nil || !glob.Match(rule[1], []byte(strings.Fields(last)[1]))) {
				t.Errorf("%s isn't matched by %+v", last, found[0].Fix)
			}
		}
	}
}

func TestSecretsMakeOnePatternAndARuleCanShowThem(t *testing.T) {
	t.Parallel()
	session := func(i int) string {
		return fmt.Sprintf("GET sess:%016x-%016x:cart", uint64(i+1)*0x9e3779b97f4a7c15|0xa<<60, uint64(0xfedcba9876543210))
	}
	if patterns := (traffic{commands: 500, command: session}).diagnose(t).Patterns; len(patterns) != 1 || patterns[0].Name != "sess:*:cart" {
		t.Errorf("got %+v", patterns)
	}
	open := traffic{commands: 500, settings: "rules: [{match: 'sess:*', redact: false}]", command: func(int) string { return session(0) }}
	if keys := open.diagnose(t).Keys; "GET "+keys[0].Name != session(0) {
		t.Errorf("got %+v", keys)
	}
}
