package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrUnreadable marks a journal that Open would refuse although its directory can be written.
var ErrUnreadable = errors.New("the journal can't be read")

// Inspection is what can be told of a journal from outside.
type Inspection struct {
	Exists  bool   // the directory does; if not, Open can make it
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

	var disk unix.Statfs_t
	// Appending "/." makes Access fail unless the path is a directory.
	if err := cmp.Or(unix.Access(nearest+"/.", unix.W_OK|unix.X_OK), unix.Statfs(nearest, &disk)); err != nil {
		return found, fmt.Errorf("can't write in %s: %w", nearest, err)
	}
	found.Free = disk.Bavail * uint64(disk.Bsize)
	if !found.Exists {
		return found, nil
	}
	held, err := readUnlocked(dir)
	if err != nil {
		return found, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	found.Sources = len(held.live)
	found.Damaged = held.damaged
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
