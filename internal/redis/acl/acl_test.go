package acl

import (
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
)

func TestAGrantLapsesWithAgeOrAChangeOfRights(t *testing.T) {
	var changes epoch.Clock
	grant := Ask(&changes)
	cache := NewCache[string](1)
	cache.Add("get", grant)
	holds := func(name string, after time.Duration) bool {
		return cache.Holds(name, grant.At().Add(after), time.Second)
	}
	if !holds("get", time.Second-1) || holds("get", time.Second) || holds("set", 0) {
		t.Error("it should hold for its own command, for just under a second")
	}
	changes.Begin()
	if holds("get", 0) || grant.Superseded() {
		t.Error("a change in flight should suspend it, and no more")
	}
	changes.End()
	if holds("get", 0) || !grant.Superseded() {
		t.Error("it outlived a change")
	}
}
