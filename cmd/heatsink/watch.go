package main

import "os"

// watchedFile notices a change by reading the file, which works however the change
// was made: in place, by a rename, or by Kubernetes's swap of a symlink.
type watchedFile struct {
	path           string
	loaded, latest string
}

func watch(path string) *watchedFile {
	f := &watchedFile{path: path}
	f.noteRead()
	return f
}

// noteRead says that the file is about to be loaded.
func (f *watchedFile) noteRead() {
	f.latest = f.read()
	f.loaded = f.latest
}

// changed waits until two looks agree, so that a file that is being written isn't
// taken for a short one.
func (f *watchedFile) changed() bool {
	previous := f.latest
	f.latest = f.read()
	if f.latest != previous || f.latest == f.loaded {
		return false
	}
	f.loaded = f.latest
	return true
}

// read gives an error as text, so that it too is reported once.
func (f *watchedFile) read() string {
	if f.path == "" {
		return ""
	}
	text, err := os.ReadFile(f.path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
