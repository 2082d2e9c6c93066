package pagetest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// Visit loads url in headless Chromium, and returns the document once stay has passed in virtual time,
// which skips ahead whenever the page is only waiting for a timer.
func Visit(t *testing.T, url string, stay time.Duration) (html string) {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", // nothing leaves the machine
		"--user-data-dir=" + t.TempDir(), fmt.Sprint("--virtual-time-budget=", stay.Milliseconds()), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // or it won't start
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log strings.Builder
	browser := exec.CommandContext(ctx, redistest.Program(t, "chromium"), append(args, url)...)
	browser.Stderr = &log
	browser.WaitDelay = 5 * time.Second
	document, err := browser.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	return string(document)
}
