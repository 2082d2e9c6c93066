package meter

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

// offer has clients send 100 commands.
func offer(k *Key, cost, keys int) {
	for range 100 {
		k.Offer(cost, keys)
	}
}

func TestASavingIsWhatWasNeitherSentNorDiverted(t *testing.T) {
	var totals Totals
	k := &Key{Totals: &totals}
	offer(k, 4, 1)
	k.Send(100)
	k.Divert(100)
	if r := k.Read(mono.Now()); r.Sent != 0.25 || r.Saved != 0.5 || r.Commands != 100 || totals.Saved.Load() != 50 {
		t.Errorf("got %+v, and %d in all", r, totals.Saved.Load())
	}
}

func TestACommandWithSeveralKeysIsSavedOnce(t *testing.T) {
	var totals Totals
	for range 4 {
		k := &Key{Totals: &totals}
		offer(k, 1, 4)
		k.Read(mono.Now())
	}
	if saved := totals.Saved.Load(); saved != 100 {
		t.Errorf("got %d", saved)
	}
}

func TestUpkeepIsMadeUpBeforeTheTotalRisesAndOldSharesFade(t *testing.T) {
	var totals Totals
	k := &Key{Totals: &totals}
	now := mono.Now()
	offer(k, 1, 1)
	k.Send(130)
	if r := k.Read(now); r.Saved != 0 || r.Sent != 1.3 || totals.Saved.Load() != 0 {
		t.Errorf("at a loss: %+v", r)
	}
	offer(k, 1, 1)
	if r := k.Read(now.Add(time.Minute)); math.Abs(r.Saved-1) > 1e-6 || totals.Saved.Load() != 70 {
		t.Errorf("later: %+v, and %d in all", r, totals.Saved.Load())
	}
}

func TestConnectionsThatSayTheSameAreOneClient(t *testing.T) {
	var c Callers
	get := Use{Spec: command.Named("get")}
	for _, address := range []string{"10.0.0.1:1", "10.0.0.1:2", "10.0.0.1:1"} {
		c.Add(get, report.Client{Name: "web", Address: address}, nil)
	}
	c.Add(Use{Spec: command.Named("set")}, report.Client{Name: "job", Address: "10.0.0.2:7"}, nil)
	commands, clients := c.Main()
	if !slices.Equal(commands, []report.Command{{Name: "GET", Share: 0.75}, {Name: "SET", Share: 0.25}}) ||
		!slices.Equal(clients, []report.Client{{Name: "web", Address: "10.0.0.1", Share: 0.75}, {Name: "job", Address: "10.0.0.2:7", Share: 0.25}}) {
		t.Errorf("got %+v and %+v", commands, clients)
	}
}

func TestCommandsThatFailAreNeitherSentNorSaved(t *testing.T) {
	var totals Totals
	k := &Key{Totals: &totals}
	offer(k, 1, 1)
	k.Send(10)
	for range 100 {
		k.Fail()
	}
	if r := k.Read(mono.Now()); r.Sent != 0 || r.Saved != 0 || r.Failed != 1 || totals.Saved.Load() != 0 {
		t.Errorf("got %+v", r)
	}
}
