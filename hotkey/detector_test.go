package hotkey_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
)

// simulation is a Detector on a clock that the test moves.
type simulation struct {
	*hotkey.Detector[string]
	now        time.Duration
	releasable bool
}

func simulate(t *testing.T, yaml string) *simulation {
	t.Helper()
	settings, err := config.Parse("test", []byte(yaml), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	s := &simulation{releasable: true}
	s.Detector = hotkey.New(hotkey.WithRandom(hotkey.Options[string]{
		Settings: settings.Detection(), Now: func() time.Duration { return s.now },
		Admit:   func(_ int, name string, _ func() bool) *string { return &name },
		Release: func(*string) bool { return s.releasable },
	}, rand.New(rand.NewPCG(1, 1)).Uint32))
	return s
}

// run calls traffic once for each tick.
func (s *simulation) run(d time.Duration, traffic func()) {
	for range d / hotkey.TickInterval {
		traffic()
		s.now += hotkey.TickInterval
		s.Tick()
	}
}

func (s *simulation) read(name string, times int) {
	for range times {
		s.Observe(0, []byte(name), false, 20)
	}
}

func (s *simulation) hot(name string) bool {
	key := s.Find(0, []byte(name))
	return key != nil && key.Hot()
}

func TestASurgeTurnsHotWithoutWaitingForATick(t *testing.T) {
	s := simulate(t, "")
	if s.read("k", 49); s.hot("k") {
		t.Error("hot below the threshold")
	}
	if s.read("k", 15); !s.hot("k") {
		t.Error("not hot after 64 requests")
	}
	if s.Find(1, []byte("k")) != nil {
		t.Error("hot in another database")
	}
}

func TestInACrowdOnlyTheKeysAboveTheThresholdTurnHot(t *testing.T) {
	s, random := simulate(t, ""), rand.New(rand.NewPCG(2, 2))
	s.run(10*time.Second, func() {
		for i := range 100 {
			s.read("above"+strconv.Itoa(i), 20)
			s.read("below"+strconv.Itoa(i), 4)
			for range 100 {
				s.read(strconv.Itoa(random.IntN(1_000_000)), 1)
			}
		}
	})
	for i := range 100 {
		if above, below := s.hot("above"+strconv.Itoa(i)), s.hot("below"+strconv.Itoa(i)); !above || below {
			t.Errorf("%d: at 200 a second hot is %v, and at 40 it is %v", i, above, below)
		}
	}
	if s.Thinning() == 0 {
		t.Error("every one of 120,000 commands a second is sampled")
	}
}

func TestAKeyCoolsOnlyAfterACooldownBelowHalfTheThreshold(t *testing.T) {
	s := simulate(t, "hotkey: {cooldown: 5s}")
	s.releasable = false
	s.read("k", 100)
	s.run(20*time.Second, func() { s.read("k", 3) })
	if s.run(4*time.Second, func() { s.read("k", 1) }); !s.hot("k") {
		t.Fatal("cooled too soon")
	}
	if s.run(3*time.Second, func() { s.read("k", 1) }); s.hot("k") || s.Find(0, []byte("k")).State() == nil {
		t.Fatal("want it cool, with the state that is still in use")
	}
	s.releasable = true
	if s.run(hotkey.TickInterval, func() {}); s.Find(0, []byte("k")) != nil {
		t.Error("the key wasn't forgotten")
	}
}

func TestLargeRepliesMakeAKeyHot(t *testing.T) {
	s, name := simulate(t, ""), []byte("big")
	s.run(time.Second, func() { s.ObserveReply(s.Observe(0, name, false, 20), 0, name, 500<<10) })
	if !s.hot("big") {
		t.Error("5 MB a second isn't hot")
	}
}

func TestRulesPinKeysAndSetThresholds(t *testing.T) {
	s := simulate(t, "rules: [{match: flags, pin: true}, {match: touchy, threshold: 5}]")
	s.read("flags", 1)
	s.read("touchy", 10)
	s.read("plain", 10)
	if !s.hot("flags") || !s.hot("touchy") || s.hot("plain") {
		t.Errorf("got %+v", s.Hottest(3))
	}
}

func TestACelebrityDisplacesALesserKeyFromAFullSet(t *testing.T) {
	s := simulate(t, "hotkey: {max_keys: 2}")
	others := func() { s.read("a", 10); s.read("b", 20) }
	s.run(2*time.Second, others)
	s.run(time.Second, func() { others(); s.read("celebrity", 1000) })
	if s.hot("a") || !s.hot("b") || !s.hot("celebrity") {
		t.Errorf("got %+v", s.Hottest(3))
	}
}

func TestRatesAreCountedApartAndSorted(t *testing.T) {
	s := simulate(t, "")
	s.run(10*time.Second, func() {
		s.read("lesser", 10)
		s.read("k", 30)
		for range 70 {
			s.Observe(0, []byte("k"), true, 20)
		}
	})
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.02 }
	if top := s.Hottest(5); len(top) != 2 || top[0].Name != "k" || !near(top[0].Reads, 300) || !near(top[0].Writes, 700) || !near(top[0].Bytes, 20_000) {
		t.Errorf("got %+v", top)
	}
}

func TestAFleetLowersAThresholdOnlyWhereTheRuleGainsByIt(t *testing.T) {
	s := simulate(t, "rules: [{match: cached, reads: cached}]")
	s.Favour([]uint64{hotkey.Hash(0, []byte("cached")), hotkey.Hash(0, []byte("exact"))})
	s.run(3*time.Second, func() {
		s.read("cached", 2)
		s.read("exact", 2)
	})
	if !s.hot("cached") || s.hot("exact") {
		t.Errorf("the cached key is hot: %v; the exact one: %v", s.hot("cached"), s.hot("exact"))
	}
}
