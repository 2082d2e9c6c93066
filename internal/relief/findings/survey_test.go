package findings

import "testing"

func TestADatasetThatWrappedBelowZeroIsEmpty(t *testing.T) {
	for figure, want := range map[string]float64{"26111776": 26111776, "18446744073708243112": 0} {
		if got, err := datasetBytes(figure); got != want || err != nil {
			t.Errorf("%s: got %v, %v; want %v", figure, got, err, want)
		}
	}
	if _, err := datasetBytes(""); err == nil {
		t.Error("a shard that didn't answer was given a size")
	}
}
