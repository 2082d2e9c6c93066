package e2e

// The ways to reach Redis that the benchmarks compare.

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// baselineCommit is the build that heatsink's own speed is held against.
const baselineCommit = "a4d3845"

// contestant is a way to reach Redis.
type contestant struct {
	addr  string
	pid   int      // of the proxy, if there is one
	flags []string // for redis-benchmark
}

func (s *server) contestant() contestant { return contestant{addr: s.addr, pid: s.process.Process.Pid} }

func (c contestant) with(flags ...string) contestant {
	c.flags = flags
	return c
}

// startBaseline serves with the build of baselineCommit, which answers a hot key's reads as reads: cached does.
func startBaseline(b *testing.B, url, yaml string) contestant {
	baseline := filepath.Join(filepath.Dir(program), "baseline")
	if _, err := os.Stat(baseline); err != nil {
		const script = `git archive "$1" | tar -x -C "$2" && cd "$2" && CGO_ENABLED=0 go build -trimpath -o "$3" ./cmd/heatsink`
		builder := exec.Command("sh", "-c", script, "sh", baselineCommit, b.TempDir(), baseline)
		builder.Dir = "../../.."
		if output, err := builder.CombinedOutput(); err != nil {
			b.Fatalf("building %s, which needs a clone with its history: %v\n%s", baselineCommit, err, output)
		}
	}
	return serveWith(b, baseline, "--redis", url, "--config", writeFile(b, yaml)).contestant()
}

func startTwemproxy(b *testing.B, redis *redistest.Server, bufferSize string) contestant {
	addr := redistest.FreeAddr(b)
	_, statsPort, _ := net.SplitHostPort(redistest.FreeAddr(b))
	settings := writeFile(b, fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", addr, redis.Addr))
	pid := background(b, addr, "nutcracker", "-c", settings, "-m", bufferSize, "-a", "127.0.0.1", "-s", statsPort, "-o", filepath.Join(b.TempDir(), "log"))
	return contestant{addr: addr, pid: pid}
}
