package main

import "fmt"

type configCommand struct {
	Flags settingFlags `embed:""`

	Check   checkCommand   `cmd:"" help:"Say whether the configuration is valid."`
	Print   printCommand   `cmd:"" help:"Print every setting in force, with passwords masked."`
	Explain explainCommand `cmd:"" help:"Show which rule decides each thing about a key."`
}

type (
	checkCommand   struct{}
	printCommand   struct{}
	explainCommand struct {
		Key string `arg:"" help:"The key's name."`
	}
)

func (*checkCommand) Run(c *console, parent *configCommand) error {
	if _, err := parent.Flags.load(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(c.out, "the configuration is valid")
	return err
}

func (*printCommand) Run(c *console, parent *configCommand) error {
	settings, err := parent.Flags.load()
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(c.out, settings)
	return err
}

func (cmd *explainCommand) Run(c *console, parent *configCommand) error {
	settings, err := parent.Flags.load()
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(c.out, settings.Explain(cmd.Key))
	return err
}
