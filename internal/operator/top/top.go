// Package top shows a sidecar's overview in a terminal, as text or as JSON.
package top

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"
	"unicode/utf16"
)

const interval = time.Second

// Options are top's flags and streams.
type Options struct {
	Once, JSON bool
	NoColor    bool
	In         *os.File
	Out        io.Writer
	Log        *slog.Logger // for outages, when Out is only for JSON
}

// Run shows the sidecar until ctx ends or the user quits, or else once.
func Run(ctx context.Context, client *Client, o Options) error {
	defer client.transport.CloseIdleConnections()
	if o.Once {
		latest, err := client.read(ctx)
		if err != nil {
			return fmt.Errorf("%w; give the sidecar's admin address with --admin", err)
		}
		return o.print(view{addr: client.addr, latest: latest})
	}
	if screen, ok := terminal(o.Out); ok && !o.JSON {
		return interact(ctx, client, screen, o)
	}
	down := false
	return poll(ctx, client, func(v view) error {
		wasDown := down
		down = v.problem != nil
		switch {
		case down && wasDown:
			return nil
		case down && o.JSON:
			o.Log.Warn("trying again every second", "error", v.problem)
			return nil
		}
		return o.print(v)
	})
}

// view is all that a frame shows.
type view struct {
	addr    string
	latest  *reading // nil until the first, and kept while the sidecar is away
	problem error    // why the last read failed, if it did
}

// poll calls show once a second, until ctx ends or show fails.
func poll(ctx context.Context, client *Client, show func(view) error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	v := view{addr: client.addr}
	for {
		latest, err := client.read(ctx)
		v.problem = err
		if err == nil {
			v.latest = latest
		}
		if ctx.Err() == nil {
			if err := show(v); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// print writes a view as scrolling output, with no limit on its height.
func (o Options) print(v view) error {
	if o.JSON {
		return printJSON(o.Out, v.latest.json)
	}
	width := pipeWidth
	color := false
	if screen, ok := terminal(o.Out); ok {
		width = terminalSize(screen).width
		color = !o.NoColor
	}
	var lines []line
	if o.Once {
		lines = v.inFull(width)
	} else {
		lines = append(v.frame(size{width, unlimited}), nil)
	}
	_, err := io.WriteString(o.Out, render(lines, color, "\n")+"\n")
	return err
}

// printJSON writes one line of ASCII. JSON lets a string hold DEL and the 8-bit
// controls as they are, and a terminal would obey them.
func printJSON(out io.Writer, text []byte) error {
	var compact, ascii bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return err
	}
	for _, r := range compact.String() {
		if r <= '~' {
			ascii.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprintln(out, &ascii)
	return err
}
