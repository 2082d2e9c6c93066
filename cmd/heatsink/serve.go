package main

import (
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/release"
	"github.com/heatsink/heatsink/internal/operator/sidecar"
)

// lookEvery is how often the configuration file, and the use of memory, are looked at.
const lookEvery = 500 * time.Millisecond

type serveCommand struct {
	Flags settingFlags `embed:""`

	lowered []string // as last logged
}

func (cmd *serveCommand) Run(c *console) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)

	file := watch(cmd.Flags.Where.Config)
	room := measureRoom()
	settings, err := cmd.load(c, room)
	if err != nil {
		return err
	}
	// A sidecar shares its cores with the application. Given them all, Go's idle
	// threads spin on them, and batches shrink.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/2, 1))
	}
	room.pace(settings)
	running, err := sidecar.Start(settings, c.log)
	if err != nil {
		return err
	}
	c.log.Info("serving", "listen", running.Addr, "admin", running.AdminAddr, "version", release.Version())

	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for {
		select {
		case <-hangUps:
			file.noteRead()
			settings = cmd.reload(c, running, room, settings)
		case <-ticker.C:
			room.pace(settings)
			changed := file.changed()
			if changed {
				settings = cmd.reload(c, running, room, settings)
			}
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

func (cmd *serveCommand) load(c *console, room room) (*config.Config, error) {
	settings, err := cmd.Flags.load()
	if err != nil {
		return nil, err
	}
	settings, lowered := settings.Within(room.memory, room.descriptors)
	if len(lowered) > 0 && !slices.Equal(lowered, cmd.lowered) {
		c.log.Info("lowered limits to fit the process's memory and descriptors", "to", strings.Join(lowered, ", "))
	}
	cmd.lowered = lowered
	return settings, nil
}

// reload returns the settings that are then in force.
func (cmd *serveCommand) reload(c *console, running *sidecar.Sidecar, room room, current *config.Config) *config.Config {
	var ignored []string
	next, err := cmd.load(c, room)
	if err == nil {
		ignored, err = running.Proxy.Reload(next)
	}
	running.NoteReload(err)
	if err != nil {
		c.log.Error("can't reload the configuration; the last good one stays in force", "error", err)
		return current
	}
	if len(ignored) > 0 {
		c.log.Warn("some changes need a restart", "settings", strings.Join(ignored, ", "))
	}
	c.log.Info("reloaded the configuration")
	return next
}
