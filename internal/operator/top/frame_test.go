package top

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
)

var update = flag.Bool("update", false, "rewrite the frames in testdata")

func viewOf(scene pagetest.Scene) view {
	return view{addr: "127.0.0.1:9380", latest: &reading{Overview: scene.Overview, at: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}}
}

func views() map[string]view {
	lost := viewOf(pagetest.Surge())
	lost.problem = errors.New("can't reach heatsink at 127.0.0.1:9380: no answer in 3s")
	all := map[string]view{"lost": lost, "waiting": {addr: lost.addr}}
	for _, scene := range pagetest.Scenes() {
		all[scene.Name] = viewOf(scene)
	}
	return all
}

func TestFramesAreAsRecorded(t *testing.T) {
	for name, v := range views() {
		var got strings.Builder
		for _, area := range []size{{120, 30}, {80, 23}, {50, 23}} {
			fmt.Fprintf(&got, "-- %d by %d --\n%s\n", area.width, area.height, render(v.frame(area), false, "\n"))
		}
		path := "testdata/" + name + ".txt"
		if *update {
			if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got.String() != string(want) {
			t.Errorf("%s differs (%v); if this is right, run with -update:\n%s", path, err, &got)
		}
	}
}

func TestTopGivesEachScenesVerdict(t *testing.T) {
	for _, scene := range pagetest.Scenes() {
		var got []string
		for _, n := range notices(scene.Overview) {
			got = append(got, render([]line{n.words}, false, ""))
		}
		if !slices.Equal(got, scene.Verdict) {
			t.Errorf("%s: got %q\nwant %q", scene.Name, got, scene.Verdict)
		}
	}
}

func TestAFrameFitsAnyTerminal(t *testing.T) {
	for name, v := range views() {
		for _, width := range []int{1, 2, 3, 5, 21, 40, 61, 72, 79, 80, 96, 300} {
			for _, height := range []int{0, 1, 9, 12, 13, 16, 24, 200} {
				lines := v.frame(size{width, height})
				if len(lines) > height {
					t.Errorf("%s: %d lines in a height of %d", name, len(lines), height)
				}
				for text := range strings.SplitSeq(render(lines, false, "\n"), "\n") {
					if utf8.RuneCountInString(text) > width {
						t.Errorf("%s: %q is wider than %d", name, text, width)
					}
				}
			}
		}
	}
}
