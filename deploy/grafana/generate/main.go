// Generate prints the Grafana dashboard:
//
//	go run ./deploy/grafana/generate > deploy/grafana/heatsink.json
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

func main() {
	if err := write(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "generating the dashboard:", err)
		os.Exit(1)
	}
}

func write(to io.Writer) error {
	built, err := build(rows)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(built)
}
