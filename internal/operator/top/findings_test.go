package top

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
	"github.com/heatsink/heatsink/internal/report"
)

func once(t *testing.T, o report.Overview, asJSON bool) string {
	t.Helper()
	var out strings.Builder
	if err := Run(t.Context(), clientOf(t, answer(o)), Options{Once: true, JSON: asJSON, Out: &out}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestOnceGivesFindingsInFull(t *testing.T) {
	const want = `✕ critical hot_key views:home
  It takes 62% of its shard's commands: 1200 a second, of which 100% write.
  Fix:   Defer its increments, if nothing depends on their replies.
  Saves: about 1,190 commands a second at the shard.
  Price: Replies are estimates, and Redis is up to 100ms behind.

rules:
  - match: "views:*"
    increments: deferred

  Or:    Salt it.

rules: [{match: views, salt: 3}]

! warning dense_cell cell:*
  dr5ru has 40 times the mean load of the other 212 cells seen.
    16%  dr5ru at 40.759, -73.982
     4%  slot 5460
  Fix:   Use a longer geohash.

i info big_value <b>menu</b>
  At 90 KB for each command it takes 9.0 MB a second.
  Fix:   Make it smaller.
`
	if _, got, _ := strings.Cut(once(t, pagetest.Diagnosed().Overview, false), "\nFINDINGS, last 30 seconds"); got != "\n"+want {
		t.Errorf("got%s", got)
	}
}

func TestARuleWiderThanTheOutputStaysWhole(t *testing.T) {
	o := pagetest.Diagnosed().Overview
	rule := "rules:\n  - match: \"" + strings.Repeat("a b:", pipeWidth) + "*\"\n    salt: auto"
	o.Findings[0].Fix.Rule = rule
	if got := once(t, o, false); !strings.Contains(got, "\n"+rule+"\n") {
		t.Errorf("got\n%s", got)
	}
}

func TestJSONHasTheFindings(t *testing.T) {
	want := pagetest.Diagnosed().Overview
	var got report.Overview
	if err := json.Unmarshal([]byte(once(t, want, true)), &got); err != nil || !reflect.DeepEqual(got.Findings, want.Findings) {
		t.Errorf("got %+v, %v", got.Findings, err)
	}
}
