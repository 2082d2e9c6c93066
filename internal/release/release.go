// Package release says which heatsink this is.
package release

import "runtime/debug"

// Version returns what the Go toolchain stamped from the repository or the module.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}
