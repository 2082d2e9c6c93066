package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func parse(t *testing.T, text string, flags Flags) *Config {
	t.Helper()
	c, err := Parse("f.yaml", []byte(text), flags)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAMistakeIsRefusedWithItsLineAndWhatWasExpected(t *testing.T) {
	for text, want := range map[string]string{
		"cache:\n  sise: 1mb":                                      `f.yaml, line 2: unknown field "cache.sise"; expected size or max_age`,
		"\ncache: {size: lots}":                                    `line 2: cache.size: expected a size such as 64mb or 64Mi`,
		"redis:\n  timeout: 5":                                     `line 2: redis.timeout: expected a duration with its unit`,
		"hotkey: {threshold: 0}":                                   `hotkey.threshold: expected a whole number from 1`,
		"mode: active\nmode: observe":                              `line 2: mode is already set on line 1`,
		"listen: 6380":                                             `listen: expected host:port or unix:PATH, not "6380"`,
		"cache: 64mb":                                              `line 1: expected fields written as NAME: VALUE`,
		"redis: {key_prefix: 'a{b'}":                               `has no { or }`,
		"redis: {url: 'redis://h/3'}":                              `no database`,
		"redis: {url: 'http://u:hunter2@h'}":                       `redis.url: expected redis://`,
		"listen: 'redis://u:hunter2@h:1'":                          `listen: expected host:port`,
		"rules:\n  - reads: direct":                                `line 2: a rule needs a glob`,
		"rules:\n  - match: [ab]":                                  `quote it`,
		"rules:\n  - match: a\n    reads: maybe":                   `line 3: reads: expected shared, cached or direct, not "maybe"`,
		"rules:\n  - {match: a, salt: auto, increments: deferred}": `line 2: salt and increments: deferred can't be in one rule`,
		"rules:\n  - {match: a, increments: deferred}":             `line 2: deferring increments needs --journal or buffer.journal`,
		"rules:\n  - {match: a, salt: 64}":                         `above salt.max_width`,
		"mode: active\n---\nmode: observe":                         `line 3: a second YAML document`,
		"redis: {tls: {ca_file: ca.pem}}":                          `must begin rediss://`,
		"redis: {url: ['rediss://a', 'redis://b']}":                `all or none`,
		"tls: {cert_file: c.pem}":                                  `both cert_file and key_file`,
		"redis: {sentinel: {master: m}}":                           `both master and addresses`,
		"redis:\n  sentinel:\n    addresses: [h]":                  `line 3: redis.sentinel.addresses: expected a list of host:port`,
		"pacing: {shard_cpu: 0.6}":                                 `pacing.shard_cpu: expected off, or a percentage with its sign`,
		"pacing: {shard_cpu: NaN%}":                                `above 0% and up to 100%`,
		"pacing: {max_wait: 2s}":                                   `pacing.max_wait: expected a duration with its unit, such as 250ms, from 1ms to 1s`,
		"rules: [{match: a, pace: on}]":                            `pace: expected auto, or off, or a duration`,
		"rules: [{match: a, lease: 2}]":                            `lease: expected off, or a duration with its unit, such as 250ms, from 10ms to 1m`,
		"cache:\n\tsize: 1mb":                                      `not tabs`,
		"rules:\n  - {match: a, writes: deferred}":                 `line 2: writes: expected merged or direct, not "deferred"`,
		"rules:\n  - {match: a, scripts: merged}":                  `line 2: scripts: expected known, shared or direct, not "merged"`,
		"rules:\n  - match: a\n    reads:":                         `line 3: reads: expected a value`,
	} {
		if _, err := Parse("f.yaml", []byte(text), Flags{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	const clean = "admin: off\ncache:\n  size: 2mb\nrules:\n  - match: a\n    salt: off\n"
	want := parse(t, clean, Flags{}).String()
	for _, text := range []string{
		"\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.TrimSpace(clean), "---\n# note\n" + clean + "hotkey:\n---\n",
		strings.ReplaceAll(clean, "off", "false"), strings.ReplaceAll(clean, "2mb", "2Mi"),
	} {
		if got := parse(t, text, Flags{}).String(); got != want {
			t.Errorf("%q gave\n%s", text, got)
		}
	}
}

func TestForEachFieldTheFirstRuleThatSetsItWins(t *testing.T) {
	c := parse(t, `
mode: observe
rules:
  - {match: "a:*", reads: shared, mode: active}
  - {match: "*", reads: direct, max_stale: 2s, increments: deferred, threshold: 5}`, Flags{Salt: []string{"a:1"}, Journal: "none"})
	for key, want := range map[string]Policy{
		"a:1": {Reads: ReadsShared, MaxStale: 2 * time.Second, Threshold: 5, Salt: SaltAuto, IncrementsChosen: true},
		"a:2": {Reads: ReadsShared, MaxStale: 2 * time.Second, Threshold: 5, Increments: IncrementsDeferred, IncrementsChosen: true},
		"b":   {Reads: ReadsDirect, MaxStale: 2 * time.Second, Threshold: 5, Increments: IncrementsDeferred, IncrementsChosen: true, Observe: true},
	} {
		if got := c.PolicyFor([]byte(key)); got != want {
			t.Errorf("%s: got %+v, want %+v", key, got, want)
		}
	}
	if got := c.Explain("a:2"); !strings.Contains(got, `reads:      shared    rule "a:*" (f.yaml, line 4)`) {
		t.Errorf("Explain gave\n%s", got)
	}
}

func TestReadsAreExactUnlessARuleAllowsStaleness(t *testing.T) {
	c := parse(t, `
rules:
  - {match: "stale*", max_stale: 1s}
  - {match: "zero", max_stale: 0s}
  - {match: "*-exact", reads: shared}
  - {match: "likes", salt: auto}
  - {match: "flag-views", increments: deferred}`, Flags{Cache: []string{"flag*"}, Journal: "none"})
	for key, want := range map[string]struct {
		reads        Reads
		helpsTrickle bool
	}{
		"plain": {ReadsShared, false}, "zero": {ReadsShared, false}, "stale-exact": {ReadsShared, false},
		"stale": {ReadsCached, true}, "flag-exact": {ReadsCached, true},
		"likes": {ReadsShared, true}, "flag-views": {ReadsCached, false},
	} {
		if got := c.PolicyFor([]byte(key)); got.Reads != want.reads || got.RelievesTrickle() != want.helpsTrickle {
			t.Errorf("%s: got %+v, want %+v", key, got, want)
		}
	}
	if got := c.Explain("stale"); !strings.Contains(got, `reads:      cached    rule "stale*"`) {
		t.Errorf("Explain gave\n%s", got)
	}
}

func TestWhatIsPrintedReadsBackTheSameWithoutThePassword(t *testing.T) {
	c := parse(t, `
redis: {url: ["redis://app:hunter2@a:1", "redis://b"], timeout: 250ms, sentinel: {master: m, addresses: ["s:1", "[::1]:2"]}}
cache: {size: 1500}
rules: [{match: "[ab]\\*: #", salt: 3, pin: true, redact: true}]`, Flags{Admin: "off", Defer: []string{"v*"}, Journal: "none"})
	again := parse(t, c.String(), Flags{})
	if strings.Contains(c.String(), "hunter2") || again.String() != c.String() || !reflect.DeepEqual(again.PolicyFor([]byte("a*: #")), c.PolicyFor([]byte("a*: #"))) {
		t.Errorf("printed\n%s\nand then\n%s", c, again)
	}
}

func TestTheExampleFileHoldsTheDefaults(t *testing.T) {
	example, err := Load("../deploy/heatsink.yaml", Flags{})
	if err != nil {
		t.Fatal(err)
	}
	if want := defaults().String(); example.String() != want {
		t.Errorf("got\n%s\nwant\n%s", example, want)
	}
}
