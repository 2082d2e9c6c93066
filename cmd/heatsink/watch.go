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
	f.markLoaded()
	return f
}

// markLoaded records the file's present contents as loaded. Call it just before loading the file.
func (f *watchedFile) markLoaded() {
	f.latest = f.read()
	f.loaded = f.latest
}

// poll reads the file, and reports whether it should be reloaded. New contents count only once two polls
// in a row have seen them, so that a half-written file isn't loaded. Each change is reported once.
func (f *watchedFile) poll() bool {
	previous := f.latest
	f.latest = f.read()
	if f.latest != previous || f.latest == f.loaded {
		return false
	}
	f.loaded = f.latest
	return true
}

// read returns the file's contents, or the text of the error. That way a file that becomes unreadable
// counts as one change, and is logged once.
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
