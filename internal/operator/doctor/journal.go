package doctor

import (
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/relief/journal"
)

// enoughRoom is twice what a small journal takes while it is written afresh.
const enoughRoom = 16 << 20

func checkJournal(s *survey) (v assessment) {
	dir, kept := s.settings.Buffer.JournalDir()
	switch {
	case kept:
		found, err := journal.Inspect(dir)
		return assessJournal(dir, found, err)
	case len(s.rules.deferred) > 0:
		v.add(problem{warn, "there is none, and increments are deferred",
			fmt.Sprintf("at a crash, those that hadn't been folded: normally one buffer.interval (%v)", s.settings.Buffer.Interval),
			"set buffer.journal, or --journal, to a directory that outlives the process"})
	}
	v.okText = "none is needed, since no rule defers"
	return v
}

func assessJournal(dir string, found journal.Inspection, err error) (v assessment) {
	switch {
	case errors.Is(err, journal.ErrUnreadable):
		v.add(problem{fail, err.Error(), "heatsink won't start",
			"let this user read it, or run the version that wrote it; or move it away, and lose the increments that only it holds"})
		return v
	case err != nil:
		v.add(problem{fail, err.Error(), "heatsink won't start, or merges increments in place of deferring them",
			"set buffer.journal, or --journal, to a directory that this user may write, or make " + dir + " one"})
		return v
	}
	const makeRoom = "make room on that disk, or set buffer.journal to a directory on another"
	switch {
	case found.Free == 0:
		v.add(problem{fail, "the disk of " + dir + " is full", "increments are merged in place of deferred", makeRoom})
	case found.Free < enoughRoom:
		v.add(problem{warn, fmt.Sprintf("the disk of %s has only %d KB free", dir, found.Free>>10), "once it is full, increments are merged in place of deferred", makeRoom})
	}
	if found.Damaged > 0 {
		v.add(problem{warn, fmt.Sprintf("%d bytes of the journal in %s are damaged", found.Damaged, dir), "increments that only those bytes held",
			"check the disk; at its next start heatsink replays the rest, and keeps a copy"})
	}
	state := "can be written"
	switch {
	case !found.Exists:
		state = "can be made"
	case found.Sources > 0:
		state = "can be written, and holds " + count(found.Sources, "deferred counter", "deferred counters")
	}
	v.okText = fmt.Sprintf("%s %s; %d MB free", dir, state, found.Free>>20)
	return v
}
