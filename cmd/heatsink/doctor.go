package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heatsink/heatsink/internal/operator/doctor"
)

// doctorCommand takes serve's flags, since they can add rules and name the journal.
type doctorCommand struct {
	Flags    settingFlags `embed:""`
	PrintACL bool         `name:"print-acl" help:"Only print the ACL SETUSER command that gives heatsink's user all that this configuration needs."`
}

func (cmd *doctorCommand) Run(c *console) error {
	settings, err := cmd.Flags.load()
	if err != nil {
		return err
	}
	if cmd.PrintACL {
		command, unsure := doctor.ACL(c.ctx, settings)
		if unsure != nil {
			c.log.Warn("Redis didn't answer, so add these if it has the commands", "rights", strings.Join(unsure, " "))
		}
		_, err := fmt.Fprintln(c.out, command)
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
