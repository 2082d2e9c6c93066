package latency

import (
	"math"
	"testing"
	"time"
)

func TestADurationComesBackToWithinSevenPercent(t *testing.T) {
	for d := 8 * time.Microsecond; d < 2*time.Minute; d += d / 50 {
		var h Histogram
		h.Observe(d, 1)
		if got, _ := h.Counts().Quantile(0.5); math.Abs(got.Seconds()/d.Seconds()-1) > 0.07 {
			t.Fatalf("%v came back as %v", d, got)
		}
	}
}

func TestQuantilesCoverOnlyTheirWindow(t *testing.T) {
	var h Histogram
	h.Observe(time.Hour, 1000)
	earlier := h.Counts()
	if _, ok := earlier.Since(earlier).Quantile(0.5); ok {
		t.Error("an empty window has a median")
	}
	h.Observe(time.Millisecond, 98)
	h.Observe(time.Second, 2)
	window := h.Counts().Since(earlier)
	p50, _ := window.Quantile(0.5)
	p99, _ := window.Quantile(0.99)
	if p50.Round(time.Millisecond) != time.Millisecond || p99.Round(time.Second) != time.Second || window.Count != 100 || math.Abs(window.Seconds-2.098) > 1e-6 {
		t.Errorf("p50 %v, p99 %v, %d in %v s", p50, p99, window.Count, window.Seconds)
	}
}
