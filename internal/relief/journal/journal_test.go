package journal

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func open(t *testing.T, dir string) (*Journal, *bytes.Buffer) {
	t.Helper()
	var logged bytes.Buffer
	j, err := Open(dir, time.Hour, slog.New(slog.NewTextHandler(&logged, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return j, &logged
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recovered(j *Journal) map[string]Entry {
	entries := map[string]Entry{}
	for _, s := range j.Recovered() {
		entries[s.Entry().Source] = s.Entry()
	}
	return entries
}

// sample is a file of three sources that each grow twice, with the offset after each record.
func sample() (data []byte, states []map[string]Entry, ends []int) {
	data, live := appendHeader(nil), map[string]Entry{}
	states, ends = append(states, maps.Clone(live)), append(ends, 0)
	for i := range 8 {
		e := Entry{Source: fmt.Sprint("source", i%3), DB: i % 3, Key: "k\x00\xff", RecordKey: "r", Progress: Progress{int64(i) << 40, int64(i), 1, 0}}
		ended := i == 6
		if live[e.Source] = e; ended {
			delete(live, e.Source)
		}
		data = appendRecord(data, e, ended)
		states, ends = append(states, maps.Clone(live)), append(ends, len(data))
	}
	return data, states, ends
}

func TestCutAtAnyByteItReopensToAPrefix(t *testing.T) {
	data, states, ends := sample()
	dir, whole := t.TempDir(), 0
	for length := range len(data) + 1 {
		if whole+1 < len(ends) && ends[whole+1] == length {
			whole++
		}
		must(t, os.WriteFile(filepath.Join(dir, fileName), data[:length], 0o600))
		j, logged := open(t, dir)
		if must(t, j.Close()); !maps.Equal(recovered(j), states[whole]) || strings.Contains(logged.String(), "ERROR") {
			t.Fatalf("cut at %d: got %v, want %v; logged %q", length, recovered(j), states[whole], logged)
		}
	}
}

func TestWhatAGroupWroteIsOnDiskWhenItIsDone(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(t, dir)
	defer j.Close()
	e := Entry{Source: "s", DB: 2, Key: "k", RecordKey: "r"}
	s := j.Begin(e)
	for e.Up = 1; e.Up < 100; e.Up++ {
		must(t, s.Reach(e.Progress).Wait())
		if found, err := j.dir.read(); err != nil || found.live["s"] != e {
			t.Fatalf("the file has %v, %v; want %v", found, err, e)
		}
	}
	must(t, s.End().Wait())
	must(t, s.Reach(e.Progress).Wait())
	if found, err := j.dir.read(); err != nil || len(found.live) > 0 {
		t.Errorf("after its end the file has %v, %v", found, err)
	}
}

func TestDamageInTheMiddleIsReportedAndTheFileKept(t *testing.T) {
	data, states, ends := sample()
	for at := headerSize; at < ends[len(ends)-2]; at++ {
		damaged := bytes.Clone(data)
		damaged[at] ^= 0x10
		if found, err := parse(damaged); err != nil || found.damaged != ends[2]-ends[1] {
			t.Fatalf("damage at %d was taken for %d bytes: %v", at, found.damaged, err)
		}
	}
	data[ends[1]+20] ^= 1
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))
	j, logged := open(t, dir)
	must(t, j.Close())
	kept, _ := filepath.Glob(filepath.Join(dir, "*damaged*"))
	if len(kept) != 1 || !strings.Contains(logged.String(), kept[0]) || !maps.Equal(recovered(j), states[len(states)-1]) {
		t.Fatalf("kept %q, logged %q, and recovered %v", kept, logged, recovered(j))
	}
	if copied, _ := os.ReadFile(kept[0]); !bytes.Equal(copied, data) {
		t.Error("the file that was kept has changed")
	}
}

func TestDamageToTheOnlyRecordOfASourceIsNeverTakenForATornTail(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(t, dir)
	e := Entry{Source: "s", Key: "k", RecordKey: "r", Progress: Progress{Up: 496}}
	j.Begin(e)
	must(t, j.Close())
	data, err := os.ReadFile(filepath.Join(dir, fileName))
	must(t, err)
	for bit := 8 * headerSize; bit < 8*len(data); bit++ {
		damaged := bytes.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		if found, _ := parse(damaged); found.damaged == 0 && found.live["s"] != e {
			t.Fatalf("a flip of bit %d went unnoticed", bit)
		}
	}
	appended := appendRecord(data, e, false)
	if appended[len(appended)-10] ^= 1; !isTorn(append(bytes.Clone(appended[len(data):][:20]), make([]byte, 500)...)) || isTorn(appended[len(data):]) {
		t.Error("a whole record that is wrong wasn't told from one that is incomplete")
	}
}

func TestAFileOfAnotherKindIsRefusedAndLeftAlone(t *testing.T) {
	future := order.AppendUint32([]byte(magic), 2)
	for text, want := range map[string]string{
		string(order.AppendUint32(future, crc32.Checksum(future, castagnoli))): "format 2",
		"my shopping list": "isn't a journal",
	} {
		path := filepath.Join(t.TempDir(), fileName)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := Open(filepath.Dir(path), 0, slog.New(slog.DiscardHandler))
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != text {
			t.Errorf("got %v, want %q; the file is now %q", err, want, after)
		}
	}
}

func TestItStaysSmall(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(t, dir)
	s := j.Begin(Entry{Source: "s", Key: strings.Repeat("k", 4000)})
	const writes = 5 * slack / 4000
	for i := range int64(writes) {
		_ = s.Reach(Progress{Up: i + 1}).Wait() // a slow disk may fail one
		if info, err := os.Stat(filepath.Join(dir, fileName)); err != nil || info.Size() > slack+20_000 {
			t.Fatalf("after %d writes: %v, %v", i, info, err)
		}
	}
	must(t, j.Close())
	j, _ = open(t, dir)
	if must(t, j.Close()); recovered(j)["s"].Up != writes {
		t.Errorf("recovered %d, want %d", recovered(j)["s"].Up, writes)
	}
}

func TestNobodyWaitsLongForADiskThatHangs(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(t, dir)
	// Opening a pipe waits for a reader, as a write to a dead disk waits for the disk.
	pipe := filepath.Join(dir, fileName+".next")
	must(t, syscall.Mkfifo(pipe, 0o600))
	s, err := j.Begin(Entry{Source: "s", Key: strings.Repeat("k", 4000)}), error(nil)
	for i := int64(0); err == nil && i < 2*slack/4000; i++ {
		err = s.Reach(Progress{Up: i}).Wait()
	}
	if err == nil || j.Err() == nil {
		t.Errorf("the write gave %v, and the journal says %v", err, j.Err())
	}
	reader, err := os.Open(pipe)
	must(t, err)
	must(t, os.Remove(pipe))
	must(t, reader.Close())
	must(t, j.Close())
}

func FuzzParse(f *testing.F) {
	data, _, _ := sample()
	f.Add(data[headerSize:], []byte{1, 2})
	f.Fuzz(func(t *testing.T, records, body []byte) {
		// A fuzzer can't guess a checksum, so one record gets the right one.
		framed := append(order.AppendUint32(nil, uint32(len(body))), body...)
		file := append(order.AppendUint32(append(appendHeader(nil), records...), crc32.Checksum(framed, castagnoli)), framed...)
		found, err := parse(file)
		if err != nil || found.damaged > len(file) {
			t.Fatalf("got %v, with %d bytes damaged", err, found.damaged)
		}
		again := appendHeader(nil)
		for _, e := range found.live {
			again = appendRecord(again, e, false)
		}
		if second, err := parse(again); err != nil || second.damaged > 0 || !maps.Equal(second.live, found.live) {
			t.Fatalf("%v was written back as %v, %v", found.live, second, err)
		}
		_, _ = parse(records) // with no header, it only mustn't panic
	})
}
