package main

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// passwordVariable has no flag, since anyone on the machine can read a command line.
const passwordVariable = "HEATSINK_REDIS_PASSWORD"

// notSettings matches heatsink's variables for an upgrade and for its tests, and those that Kubernetes makes for a Service.
var notSettings = regexp.MustCompile(`^HEATSINK_(HANDOVER$|TEST_|(.*_)?(SERVICE_HOST$|SERVICE_PORT|PORT$|PORT_\d))`)

// unknownVariables returns the names of those that look meant for heatsink, and that no command reads.
func unknownVariables(app *kong.Application) (unknown []string) {
	known := []string{passwordVariable}
	_ = kong.Visit(app, func(node kong.Visitable, next kong.Next) error { // fails only if this function does
		if flag, ok := node.(*kong.Flag); ok {
			known = append(known, flag.Envs...)
		}
		return next(nil)
	})
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "HEATSINK_") && !slices.Contains(known, name) && !notSettings.MatchString(name) {
			unknown = append(unknown, name)
		}
	}
	return unknown
}
