package slot

import "testing"

func TestSlotsAreThoseOfClusterKeyslot(t *testing.T) {
	for key, want := range map[string]int{"": 0, "123456789": 12739, "likes:{7}": 1716, "{}a{b}": 16175, "a{{b}}": 6215, "a{b": 13340, "}a{b}{c}": 3300} {
		if got := Of([]byte(key)); got != want {
			t.Errorf("Of(%q) = %d, want %d", key, got, want)
		}
	}
}

func TestEverySlotHasATagThatNeverChanges(t *testing.T) {
	for s := range Count {
		if got := Of([]byte("heatsink:{" + Tag(s) + "}:{other}")); got != s {
			t.Fatalf("the tag of slot %d leads to slot %d", s, got)
		}
	}
	if first, last := Tag(0), Tag(Count-1); first != "3560" || last != "39296" {
		t.Errorf("the first and last tags are %s and %s", first, last)
	}
}
