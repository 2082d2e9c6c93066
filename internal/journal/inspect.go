package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrUnreadable marks a journal that Open would refuse for what its file holds, or is.
var ErrUnreadable = errors.New("the journal can't be read")

// Inspection is what can be told of a journal from outside.
type Inspection struct {
	Exists  bool   // the directory does; if not, Open can make it
	InUse   bool   // by a process that this one can see, which takes Linux
	Free    uint64 // bytes on its disk
	Sources int    // that have not ended
	Damaged int    // bytes
}

// Inspect foresees what Open would find in dir. It makes, writes and locks nothing,
// so it is safe beside a sidecar that is running or starting.
func Inspect(dir string) (Inspection, error) {
	dir = filepath.Clean(dir)
	nearest := nearestExisting(dir)
	found := Inspection{Exists: nearest == dir}

	var stat unix.Stat_t
	var disk unix.Statfs_t
	rights := uint32(unix.W_OK | unix.X_OK)
	if found.Exists {
		rights |= unix.R_OK
	}
	for _, step := range []func() error{
		func() error { return unix.Stat(nearest+"/.", &stat) }, // which only a directory has
		func() error { return unix.Access(nearest, rights) },
		func() error { return unix.Statfs(nearest, &disk) },
	} {
		if err := step(); err != nil {
			return found, fmt.Errorf("can't write in %s: %w", nearest, err)
		}
	}
	found.Free = disk.Bavail * uint64(disk.Bsize)
	if !found.Exists {
		return found, nil
	}
	held, err := readUnlocked(dir)
	if err != nil {
		return found, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	found.InUse, found.Sources, found.Damaged = isLocked(&stat), len(held.live), held.damaged
	return found, nil
}

func nearestExisting(path string) string {
	for path != filepath.Dir(path) {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}

// readUnlocked is safe against a writer: a file is only appended to or replaced whole,
// so the worst that it meets is a torn tail.
func readUnlocked(dir string) (contents, error) {
	handle, err := os.Open(dir)
	if err != nil {
		return contents{}, err
	}
	defer handle.Close()
	return directory{handle}.read()
}

// isLocked reads the kernel's list. Trying the lock, however briefly, could turn away
// a sidecar that is starting.
func isLocked(dir *unix.Stat_t) bool {
	locks, _ := os.ReadFile("/proc/locks") // without it, no lock can be seen
	device := uint64(dir.Dev)              //nolint:unconvert // it is narrower on some systems
	return strings.Contains(string(locks), fmt.Sprintf(" %02x:%02x:%d ", unix.Major(device), unix.Minor(device), dir.Ino))
}
