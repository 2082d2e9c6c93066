package main

import (
	"errors"

	"github.com/heatsink/heatsink/internal/operator/doctor"
)

// doctorCommand takes serve's flags, since they can add rules and name the journal.
type doctorCommand struct {
	Flags settingFlags `embed:""`
}

func (cmd *doctorCommand) Run(c *console) error {
	settings, err := cmd.Flags.load()
	if err != nil {
		return err
	}
	report, err := doctor.Examine(c.ctx, settings)
	if err != nil {
		return err
	}
	report.Print(c.out)
	if report.Failed() {
		return errors.New("a check failed")
	}
	return nil
}
