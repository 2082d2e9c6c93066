package doctor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestJournalDirectory(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	in := func(dir, rules string) outcome {
		t.Helper()
		return examine(t, "buffer: {journal: "+dir+"}\n"+rules, redis.URL())
	}
	in(dir, everyRule).finds().says(dir + " can be written")
	in(dir+"/new", everyRule).finds().says("can be made")
	in("none", "").finds()
	in("none", everyRule).finds("warn journal: there is none")
	in(writeFile(t, "")+"/under", everyRule).finds("FAIL journal: not a directory")
	must(t, os.WriteFile(filepath.Join(dir, "journal"), []byte("somebody else's file"), 0o600))
	in(dir, everyRule).finds("FAIL journal: the journal can't be read")
}

func TestJournalOnABadDisk(t *testing.T) {
	t.Parallel()
	for want, found := range map[string]journal.Inspection{
		"FAIL journal: is full":         {},
		"warn journal: only 64 KB free": {Free: 64 << 10},
		"warn journal: 9 bytes":         {Free: enoughRoom, Damaged: 9},
	} {
		outcomeOf(t, Report{results: []result{{"journal", assessJournal("dir", found, nil)}}}).finds(want)
	}
}
