package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestInspectCountsDamageAndRepairsNothing(t *testing.T) {
	data, states, ends := sample()
	data[ends[1]+frameSize]++ // in the second record, which later ones supersede
	dir := t.TempDir()
	path := filepath.Join(dir, fileName)
	must(t, os.WriteFile(path, data, 0o600))

	found, err := Inspect(dir)
	if must(t, err); !found.Exists || found.Free == 0 || found.Sources != len(states[len(states)-1]) || found.Damaged != ends[2]-ends[1] {
		t.Errorf("got %+v", found)
	}
	found, err = Inspect(filepath.Join(dir, "not", "yet"))
	if must(t, err); found.Exists {
		t.Errorf("a missing directory: got %+v", found)
	}

	after, err := os.ReadFile(path)
	must(t, err)
	entries, err := os.ReadDir(dir)
	if must(t, err); !bytes.Equal(after, data) || len(entries) != 1 {
		t.Errorf("the journal was changed; its directory holds %v", entries)
	}
}

func TestInspectNeedsNoLock(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(t, dir)
	defer j.Close()
	must(t, j.Begin(Entry{Source: "s", Key: "k", RecordKey: "r"}).Reach(Progress{Up: 1}).Wait())
	if found, err := Inspect(dir); err != nil || found.Sources != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}
