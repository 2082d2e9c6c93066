// Package analyze replays a capture through the findings engine and the detector, and reports on it.
package analyze

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/capture"
	"github.com/heatsink/heatsink/internal/operator/frontier"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief"
	"github.com/heatsink/heatsink/internal/relief/findings"
)

const (
	samples = 50_000
	// maxHosts bounds the names that are kept. Any further hosts count as one.
	maxHosts = 4096
)

// Report is what a capture shows.
type Report struct {
	Capture Summary `json:"capture"`
	findings.Diagnosis
	Absorbed Absorbed           `json:"absorbed"`
	Saved    Saved              `json:"saved"`
	Frontier *frontier.Frontier `json:"frontier,omitempty"`
}

// Summary is what was read.
type Summary struct {
	capture.Tally
	Commands int `json:"commands"`
	// KeyUses counts a command once for each of its keys, as every rate and share does.
	KeyUses int `json:"key_uses"`
	// Unknown commands are left out, since what looks like a key in one might be a value.
	Unknown int     `json:"unknown_commands"`
	Seconds float64 `json:"seconds"`
	// AssumedPerSecond is set for a list of keys, which has no times.
	AssumedPerSecond int  `json:"assumed_per_second,omitempty"`
	Rewinds          int  `json:"rewinds,omitempty"` // times that the clock went back
	Interrupted      bool `json:"interrupted,omitempty"`
}

type analysis struct {
	Summary
	sampler   *findings.Sampler
	sidecar   *sidecar
	clock     clock
	positions *frontier.Positions // or nil
	keys      [][]byte
	lastKey   []byte
	hosts     map[string]string
	// caller holds the client of the latest command that wasn't in a script. MONITOR names no client for a
	// script's commands, but prints them after the EVAL that ran them, so they are credited to its client.
	caller capture.Command
	// script is the row of the latest script that was called, and scripts knows those that count.
	script  *command.Spec
	scripts *command.Scripts
}

// Options say how to analyze a capture.
type Options struct {
	// Shards is how many its keys are taken to be spread over.
	Shards int
	// Scripts are the user's own counting scripts, beside the built-in ones.
	Scripts []config.CountingScript
	// Frontier is the most commands a second for a geohash cell, or 0 for no such cells.
	Frontier int
}

// Read analyzes a capture.
func Read(in io.Reader, options Options) (*Report, error) {
	settings, err := config.Parse("defaults", nil, config.Flags{})
	if err != nil {
		return nil, err
	}
	reader, err := capture.NewReader(in)
	if err != nil {
		return nil, err
	}
	a := &analysis{sampler: findings.NewSampler(samples), sidecar: newSidecar(settings), hosts: map[string]string{}}
	a.scripts = relief.KnownScripts(config.Scripts{Counters: options.Scripts})
	if options.Frontier > 0 {
		a.positions = frontier.NewPositions()
	}
	for {
		c, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		a.replay(c)
	}
	if a.Commands == 0 {
		return nil, fmt.Errorf("no line of it can be read, from line %d on; it may be cut short", reader.FirstUnreadable)
	}
	a.Tally = reader.Tally
	if a.Format == capture.KeyList {
		a.AssumedPerSecond = capture.AssumedRate
	}
	a.Seconds = a.clock.now.Sub(a.clock.began).Seconds()
	a.Rewinds = a.clock.rewinds
	diagnosis := a.sampler.Diagnose(findings.Scene{
		From: a.clock.began, To: a.clock.now, Settings: settings,
		Shards: equalShards(options.Shards), ShardOf: func(keySlot int) int { return keySlot * options.Shards / slot.Count },
	})
	result := &Report{Capture: a.Summary, Diagnosis: diagnosis, Absorbed: a.sidecar.absorbed(a.KeyUses), Saved: a.sidecar.timed}
	result.Saved.Refills = spareRefills(diagnosis.Findings)
	if a.positions != nil {
		result.Frontier = a.positions.Frontier(options.Frontier, a.Seconds)
	}
	return result, nil
}

// unknownScript stands for one whose call the capture lacks.
var unknownScript = command.Named("eval")

func (a *analysis) replay(c *capture.Command) {
	a.Commands++
	a.sidecar.wait(a.clock.advance(c.At))
	if !c.InScript {
		a.caller.Client = append(a.caller.Client[:0], c.Client...)
		a.script = nil
	}
	spec := command.Lookup(c.Args)
	if spec == nil {
		a.Unknown++
		return
	}
	if a.positions != nil {
		a.positions.Add(spec.Name, c.Args)
	}
	var ranBy *command.Spec
	if c.InScript {
		ranBy = cmp.Or(a.script, unknownScript)
	} else if spec.Is(command.Lua) {
		spec = a.scripts.Refine(spec, c.Args)
		a.script = spec
	}
	a.keys = spec.Keys(a.keys[:0], c.Args)
	a.KeyUses += len(a.keys)
	a.sidecar.begin(c, spec, len(a.keys))
	value := spec.Value(c.Args)
	otherKey := len(a.keys) > 0 && ranBy == nil && !bytes.Equal(a.keys[0], a.lastKey)
	if otherKey {
		a.lastKey = append(a.lastKey[:0], a.keys[0]...)
	}
	for i, key := range a.keys {
		seen := &findings.Command{At: a.clock.now, DB: c.DB, Key: key, Spec: spec, Args: c.Args, Size: c.Size / len(a.keys), Script: ranBy}
		seen.Client = a.sidecar.client
		seen.InTransaction = a.sidecar.open[seen.Client].begun
		seen.Pipelined = a.sidecar.pipelined
		seen.Mixed = seen.Pipelined && otherKey
		counted := a.sidecar.use(seen, i, len(a.keys))
		if counted && value != nil {
			a.sampler.NoteWrite(seen)
		}
		if size := c.SizeOf(value); size >= findings.Large {
			a.sampler.NoteSize(c.DB, key, size)
		}
		if a.sampler.Wants() {
			seen.Host = a.intern(a.caller.Host())
			a.sampler.Add(seen)
		}
	}
}

func (a *analysis) intern(host []byte) string {
	name, known := a.hosts[string(host)]
	if !known && len(a.hosts) < maxHosts {
		name = string(host)
		a.hosts[name] = name
	}
	return name
}

func equalShards(n int) []findings.Shard {
	firstSlot := func(shard int) int { return (shard*slot.Count + n - 1) / n }
	shards := make([]findings.Shard, n)
	for i := range shards {
		shards[i].Name = fmt.Sprintf("slots %d-%d", firstSlot(i), firstSlot(i+1)-1)
	}
	return shards
}
