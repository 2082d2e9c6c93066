package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/heatsink/heatsink/internal/sidecar"
)

type serveCommand struct {
	Flags settingFlags `embed:""`
}

func (cmd *serveCommand) Run(c *console) error {
	settings, err := cmd.Flags.load()
	if err != nil {
		return err
	}
	// A sidecar shares its cores with the application. Given them all, Go's idle
	// threads spin on them, and batches shrink.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/2, 1))
	}
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)

	running, err := sidecar.Start(settings, c.log)
	if err != nil {
		return err
	}
	c.log.Info("serving", "listen", running.Addr, "admin", running.AdminAddr, "version", version())
	for {
		select {
		case <-hangUps:
			c.log.Warn("ignoring SIGHUP: this version reads its configuration only at the start")
		case <-c.ctx.Done():
			c.log.Info("draining")
			if err := running.Stop(); err != nil {
				return err
			}
			c.log.Info("stopped")
			return nil
		}
	}
}
