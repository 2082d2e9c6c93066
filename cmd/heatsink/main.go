// Heatsink is a sidecar proxy that takes the heat off Redis's hot keys.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

type commandLine struct {
	Serve     serveCommand     `cmd:"" help:"Run the proxy."`
	Demo      demoCommand      `cmd:"" help:"Measure surges of reads, counters and a rate limiter, without heatsink and with it. Needs no Redis."`
	Top       topCommand       `cmd:"" help:"Watch a running sidecar's hot keys, shards and saving."`
	Doctor    doctorCommand    `cmd:"" help:"Check a configuration against the live Redis, and say how to mend it."`
	Analyze   analyzeCommand   `cmd:"" help:"Find hot keys and their causes in the output of MONITOR, or a list of keys."`
	Unsalt    unsaltCommand    `cmd:"" help:"Make salted and split keys plain again."`
	Rebalance rebalanceCommand `cmd:"" help:"Even out the load on a Cluster's shards by moving slots, or give a key a shard to itself."`
	Fleet     fleetCommand     `cmd:"" help:"See and steer all the sidecars that share a name."`
	Config    configCommand    `cmd:"" help:"Check, print or explain a configuration."`
	Version   versionCommand   `cmd:"" help:"Print the version."`

	Completion completionCommand `cmd:"" help:"Print a script that completes commands in bash, zsh or fish."`
	Complete   completeCommand   `cmd:"" name:"__complete" hidden:""`
}

// console is what a subcommand gets. ctx ends at SIGINT or SIGTERM.
type console struct {
	ctx context.Context
	out io.Writer
	log *slog.Logger
}

// usageError is a fault in the command line or the configuration.
type usageError struct{ error }

func main() {
	logging.Disable() // go-redis would print what heatsink reports in its own words
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills

	err := run(&console{ctx: ctx, out: os.Stdout, log: slog.New(slog.NewTextHandler(os.Stderr, nil))}, os.Args[1:])
	if err == nil {
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(os.Stderr, "heatsink:", line)
	}
	if _, wrongUsage := errors.AsType[usageError](err); wrongUsage {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailed)
}

func run(c *console, args []string) error {
	parser := kong.Must(&commandLine{}, kong.Name("heatsink"), kong.DefaultEnvars("HEATSINK"),
		kong.Description("A sidecar proxy that takes the heat off Redis's hot keys."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	command, err := parser.Parse(args)
	if err != nil {
		return usageError{fmt.Errorf("%s; see heatsink --help", maskPasswords(err.Error()))}
	}
	if unknown := unknownVariables(parser.Model); unknown != nil && command.Selected().Name != "__complete" {
		c.log.Warn("no flag has these variables, so they count only where the configuration file says ${NAME}", "variables", strings.Join(unknown, ", "))
	}
	return command.Run(c)
}

// maskPasswords hides what comes before the @ in a word, since the parser's errors
// repeat a URL that was given in the wrong place.
func maskPasswords(text string) string {
	words := strings.Split(text, " ")
	for i, word := range words {
		if at := strings.LastIndexByte(word, '@'); at >= 0 {
			words[i] = "xxxxx" + word[at:]
		}
	}
	return strings.Join(words, " ")
}
