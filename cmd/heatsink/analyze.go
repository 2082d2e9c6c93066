package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/analyze"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

type analyzeCommand struct {
	File     string `arg:"" help:"The output of MONITOR or a list of keys, gzipped or not; - for standard input."`
	Shards   int    `placeholder:"N" default:"1" help:"Show the load as a Cluster of N equal shards would share it."`
	Config   string `placeholder:"FILE" help:"A YAML file of settings, of which only scripts.counters is used."`
	Frontier int    `placeholder:"N" help:"Give geohash cells of mixed precision, each with at most N commands a second."`
	JSON     bool   `help:"Print the report as JSON."`
}

func (cmd *analyzeCommand) Run(c *console) error {
	if cmd.Shards < 1 || cmd.Shards > slot.Count {
		return usageError{fmt.Errorf("--shards (or HEATSINK_SHARDS) must be from 1 to %d", slot.Count)}
	}
	if cmd.Frontier < 0 {
		return usageError{errors.New("--frontier must be a number of commands a second, above 0")}
	}
	// A rule may need a journal or a fleet that serve is given by a flag.
	settings, err := config.Load(cmd.Config, config.Flags{Journal: "none", Fleet: "any"})
	if err != nil {
		return usageError{err}
	}
	file := os.Stdin
	name := "standard input"
	if cmd.File != "-" {
		file, err = os.Open(cmd.File)
		if err != nil {
			return errors.New(maskPasswords(err.Error())) // it may be a URL, given by mistake
		}
		defer file.Close()
		name = cmd.File
	}
	var progress io.Writer
	if term.IsTerminal(int(os.Stderr.Fd())) {
		progress = os.Stderr
	}
	options := analyze.Options{Shards: cmd.Shards, Scripts: settings.Scripts.Counters, Frontier: cmd.Frontier}
	report, err := analyze.ReadFile(c.ctx, file, options, progress)
	if err != nil {
		return fmt.Errorf("analyzing %s: %w", name, err)
	}
	if cmd.JSON {
		encoder := json.NewEncoder(c.out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	_, err = io.WriteString(c.out, report.Text())
	return err
}
