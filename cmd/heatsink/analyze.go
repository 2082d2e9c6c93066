package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/heatsink/heatsink/internal/operator/analyze"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

type analyzeCommand struct {
	File   string `arg:"" help:"The output of MONITOR or a list of keys, gzipped or not; - for standard input."`
	Shards int    `placeholder:"N" default:"1" help:"Show the load as a Cluster of N equal shards would share it."`
	JSON   bool   `help:"Print the report as JSON."`
}

func (cmd *analyzeCommand) Run(c *console) error {
	if cmd.Shards < 1 || cmd.Shards > slot.Count {
		return usageError{fmt.Errorf("--shards (or HEATSINK_SHARDS) must be from 1 to %d", slot.Count)}
	}
	file := os.Stdin
	name := "standard input"
	if cmd.File != "-" {
		var err error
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
	report, err := analyze.ReadFile(c.ctx, file, cmd.Shards, progress)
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
