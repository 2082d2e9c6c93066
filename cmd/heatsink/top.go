package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/heatsink/heatsink/internal/operator/top"
)

const defaultAdmin = "127.0.0.1:9380"

type topCommand struct {
	Admin string `placeholder:"ADDR" help:"The sidecar's admin port: host:port, unix:PATH or an http:// URL. Default: 127.0.0.1:9380"`
	Once  bool   `help:"Print one frame, and exit."`
	JSON  bool   `help:"Print the overview as JSON, one line a second."`
}

func (cmd *topCommand) Run(c *console) error {
	client, err := top.NewClient(cmp.Or(cmd.Admin, defaultAdmin))
	if err != nil {
		return usageError{fmt.Errorf("--admin (or HEATSINK_ADMIN): %w", err)}
	}
	return top.Run(c.ctx, client, top.Options{
		Once: cmd.Once, JSON: cmd.JSON, NoColor: os.Getenv("NO_COLOR") != "",
		In: os.Stdin, Out: c.out, Log: c.log,
	})
}
