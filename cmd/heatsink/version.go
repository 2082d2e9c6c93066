package main

import (
	"fmt"
	"runtime"

	"github.com/heatsink/heatsink/internal/base/release"
)

type versionCommand struct{}

func (*versionCommand) Run(c *console) error {
	_, err := fmt.Fprintln(c.out, "heatsink", release.Version(), runtime.Version())
	return err
}
