package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheCommittedDashboardIsCurrent(t *testing.T) {
	var generated strings.Builder
	if err := write(&generated); err != nil {
		t.Fatal(err)
	}
	if committed, err := os.ReadFile("../heatsink.json"); err != nil || string(committed) != generated.String() {
		t.Errorf("run: go run ./deploy/grafana/generate > deploy/grafana/heatsink.json (%v)", err)
	}
}

func TestEveryRowIsFull(t *testing.T) {
	for _, r := range rows {
		var width uint32
		for _, p := range r.panels {
			width += p.width
		}
		if width%24 != 0 {
			t.Errorf("%s is %d wide", r.title, width)
		}
	}
}
