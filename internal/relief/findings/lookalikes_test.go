package findings

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/command"
)

func TestNumbersThatAreNotBucketsRaiseNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, key := range map[string]func() string{
		"a version":      func() string { return fmt.Sprintf("app:1:cell:%x", h3Cell(random)) },
		"a resolution":   func() string { return fmt.Sprintf("h3:7:%x", h3Cell(random)&^(15<<52)|7<<52|(1<<24-1)) },
		"whole minutes":  func() string { return fmt.Sprint("cpu:0:", 1_500_000_000+60*random.IntN(9999)) },
		"an ID twice":    func() string { return fmt.Sprintf("{user:%d}:cart:%[1]d", random.IntN(100)) },
		"a bucket of it": func() string { id := random.IntN(200); return fmt.Sprint("b:", id%8, ":", id) },
	} {
		if found := (traffic{commands: 4000, command: func(int) string { return "GET " + key() }}).diagnose(t).Findings; len(found) > 0 {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

func TestTheAdvisedModulusReachesEveryBucket(t *testing.T) {
	for _, c := range []struct{ step, modulus, want int }{{3, 9, 11}, {10, 4, 7}, {10, 24, 27}} {
		found := traffic{commands: 3000, command: func(i int) string {
			id := 5000 + c.step*i
			return fmt.Sprint("GET b:", id%c.modulus, ":", id)
		}}.diagnose(t).with("modulo_skew")
		if len(found) != 1 || !strings.Contains(found[0].Fix.Advice, fmt.Sprintf("such as %d.", c.want)) {
			t.Errorf("%+v: %+v", c, found)
		}
	}
}

func TestARuleForKeysThatTakeTurnsIsNeitherTooWideNorTooNarrow(t *testing.T) {
	long := strings.Repeat("x", 200)
	for format, want := range map[string]string{"INCR views%d": "", "INCR views:%d:" + long: `"views:*:xxx`} {
		found := traffic{commands: 5000, command: func(i int) string { return fmt.Sprintf(format, 100+i/1000) }}.diagnose(t).with("moving_hotspot")
		if len(found) != 1 || !strings.Contains(found[0].Fix.Rule, want) || want == "" && found[0].Fix.Rule != "" {
			t.Errorf("%.20s: %+v", format, found)
		}
	}
}

func TestALongKeyIsRedactedByItsEnd(t *testing.T) {
	settings, err := config.Parse("test", []byte("rules: [{match: '*:token', redact: true}]"), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	key := "secret" + strings.Repeat("x", 200) + ":token"
	sampler, args := NewSampler(1000), bytes.Fields([]byte("GET "+key))
	for range 500 {
		sampler.Add(&Command{At: began, Key: args[1], Spec: command.Lookup(args), Args: args, Settings: settings})
	}
	shards := []Shard{{Storage: &Storage{Bytes: 1 << 30, Keys: 1, Picked: []Stored{{key, 1 << 30}}}}, {Storage: &Storage{}}}
	diagnosis := sampler.Diagnose(Scene{To: began.Add(time.Second), Settings: settings, Shards: shards, ShardOf: func(int) int { return 0 }})
	shown, err := json.Marshal(diagnosis)
	if err != nil || bytes.Contains(shown, []byte("secret")) || !bytes.Contains(shown, []byte("narrow it")) || len(diagnosis.with("storage_skew")) != 1 {
		t.Errorf("%v\n%s", err, shown)
	}
}

func TestOddKeysAreDiagnosed(t *testing.T) {
	pieces := []string{"", "\x00", "\xff", ":", "-", "-", "x", "a", "1", "7", "{", "}", "*", "::::::", strings.Repeat("y", 155)}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys := make([]string, 1+random.IntN(100))
		for i := range keys {
			for range random.IntN(2 + int(seed%9)) {
				keys[i] += pieces[random.IntN(len(pieces))]
			}
		}
		diagnosis := traffic{commands: 800, shards: 1 + int(seed%3), command: func(int) string { return "INCR " + keys[random.IntN(1+random.IntN(len(keys)))] }}.diagnose(t)
		if _, err := json.Marshal(diagnosis); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
