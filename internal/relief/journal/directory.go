package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// fileName is the journal's, in its directory.
const fileName = "journal"

// directory is a journal's place on disk, locked for this process.
type directory struct{ *os.File }

func lockDirectory(path string) (directory, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return directory{}, err
	}
	if parent, err := os.Open(filepath.Dir(filepath.Clean(path))); err == nil {
		_ = parent.Sync() // in case the directory is new; one that can't be synced didn't just change
		_ = parent.Close()
	}
	handle, err := os.Open(path)
	if err != nil {
		return directory{}, err
	}
	// The kernel lets go of this however the process ends, and it needs no free space.
	err = syscall.Flock(int(handle.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = errors.New("another heatsink is using it; give each a directory of its own")
	}
	if err != nil {
		return directory{}, errors.Join(err, handle.Close())
	}
	return directory{handle}, nil
}

func (d directory) path() string { return filepath.Join(d.Name(), fileName) }

func (d directory) read() (contents, error) {
	data, err := os.ReadFile(d.path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return contents{}, err
	}
	found, err := parse(data)
	if err != nil {
		return found, fmt.Errorf("%s: %w; it has been left as it is", d.path(), err)
	}
	return found, nil
}

// keep makes a copy of the file, which replace doesn't touch.
func (d directory) keep() (path string, err error) {
	path = d.path() + ".damaged-" + time.Now().UTC().Format("20060102T150405.000Z")
	data, err := os.ReadFile(d.path())
	if err != nil {
		return "", err
	}
	return path, os.WriteFile(path, data, 0o600)
}

// replace makes data the journal, whole or not at all, and returns it open for more.
func (d directory) replace(data []byte) (*os.File, error) {
	next := d.path() + ".next"
	file, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{
		func() error { _, err := file.Write(data); return err },
		file.Sync,
		func() error { return os.Rename(next, d.path()) },
		d.Sync,
	} {
		if err := step(); err != nil {
			_ = file.Close() // err says more
			return nil, err
		}
	}
	return file, nil
}
