package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

type versionCommand struct{}

func (*versionCommand) Run(c *console) error {
	_, err := fmt.Fprintln(c.out, "heatsink", version(), runtime.Version())
	return err
}

// version is what the Go toolchain stamped from the repository.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}
