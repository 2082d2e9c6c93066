package buffer

import (
	"fmt"
	"slices"
	"testing"
)

// recorder is a Batcher whose batches stay in flight until the test calls Done.
type recorder struct {
	*Batcher[string]
	sent []Batch[string]
}

func newRecorder() *recorder {
	r := new(recorder)
	r.Batcher = NewBatcher(func(batch Batch[string]) { r.sent = append(r.sent, batch) })
	return r
}

func (r *recorder) want(t *testing.T, batches string) {
	t.Helper()
	var got [][]string
	for _, batch := range r.sent {
		got = append(got, batch.Members)
	}
	if fmt.Sprint(got) != batches {
		t.Errorf("sent %v, want %s", got, batches)
	}
}

func TestABatchGathersWhileTheOneBeforeIsInFlight(t *testing.T) {
	r := newRecorder()
	for i, name := range []string{"a", "b", "c"} {
		sender := &Sender{ID: uint64(i + 1)}
		r.Join(sender, name)
		sender.Pause()
	}
	r.want(t, "[[a]]")
	if r.Done() {
		t.Error("idle with a batch waiting")
	}
	r.want(t, "[[a] [b c]]")
	if r.sent[0].SenderID != 1 || r.sent[1].SenderID != 0 || !r.Done() {
		t.Errorf("%+v", r.sent)
	}
}

func TestASendersCommandLeavesBeforeItsNextOneElsewhere(t *testing.T) {
	first, second := newRecorder(), newRecorder()
	sender := &Sender{ID: 1}
	first.Join(sender, "a")
	sender.Pause()
	first.Join(sender, "b")
	sender.Pause()
	first.want(t, "[[a]]")
	second.Join(sender, "c")
	first.want(t, "[[a] [b]]")
}

func TestAFullBatchLeavesAtOnce(t *testing.T) {
	r := newRecorder()
	sender := &Sender{ID: 1}
	for range MaxBatch + 1 {
		r.Join(sender, "a")
	}
	if len(r.sent) != 1 || len(r.sent[0].Members) != MaxBatch {
		t.Errorf("%d batches", len(r.sent))
	}
}

func TestOnlyMembersThatNothingHasOvertakenAreResent(t *testing.T) {
	r := newRecorder()
	patient, hasty := &Sender{ID: 1}, &Sender{ID: 2}
	places := map[string]Place{"patient": r.Place(patient), "hasty": r.Place(hasty)}
	r.Join(patient, "patient")
	r.Join(hasty, "hasty")
	hasty.Flush() // as before it sends something else

	var resent []string
	overtaken := r.Resend(r.sent[0], func(m string) Place { return places[m] }, func(m string) { resent = append(resent, m) })
	if !slices.Equal(resent, []string{"patient"}) || !slices.Equal(overtaken, []string{"hasty"}) {
		t.Errorf("resent %v, and not %v", resent, overtaken)
	}
}

func TestAPatientBatchGathersUntilAMemberWantsItToLeave(t *testing.T) {
	r := newRecorder()
	a, b, c := &Sender{ID: 1}, &Sender{ID: 2}, &Sender{ID: 3}
	r.Join(a, "a")
	a.Pause()
	r.JoinPatiently(b, "b")
	r.Hurry()
	r.Hurry()
	if r.Done() {
		t.Error("idle with a batch gathering")
	}
	r.JoinPatiently(c, "c")
	r.want(t, "[[a]]")
	c.Pause()
	r.want(t, "[[a] [b c]]")

	r.JoinPatiently(b, "d")
	r.Join(a, "e")
	r.Done()
	r.want(t, "[[a] [b c] [d e]]")
}
