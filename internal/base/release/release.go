// Package release says which heatsink this is.
package release

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
)

// stamp is set with the linker's -X, by deploy/release and the Dockerfile.
var stamp string

// Version returns the version that the build was given, or else the one that Go took
// from the repository or the module. A build with neither is named by its checksum,
// so that two of them can still be told apart.
func Version() string { return version() }

var version = sync.OnceValue(func() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if sum, err := checksum(); err == nil {
		return fmt.Sprintf("devel+sha256.%.6x", sum)
	}
	return "devel"
})

func checksum() ([]byte, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	program, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, program)
	return hash.Sum(nil), err
}
