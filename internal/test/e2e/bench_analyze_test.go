package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// writeCapture makes MONITOR's output for 50,000 commands a second, from 20 hosts: a
// celebrity, a counter, and reads and writes of a million other keys.
func writeCapture(b *testing.B, lines int) (path string) {
	path = filepath.Join(b.TempDir(), "capture")
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(7, 7))
	for i := range lines {
		fmt.Fprintf(out, "%d.%06d [0 10.0.0.%d:%d] ", 1_700_000_000+i/50_000, i%50_000*20, random.IntN(20), 40_000+random.IntN(1000))
		switch user := random.IntN(1_000_000); random.IntN(10) {
		case 0:
			fmt.Fprintln(out, `"GET" "celebrity"`)
		case 1:
			fmt.Fprintln(out, `"INCR" "likes:42"`)
		case 2, 3:
			fmt.Fprintf(out, `"SET" "session:%d" "\x00\x9c%s" "EX" "60"`+"\n", user, value64)
		default:
			fmt.Fprintf(out, `"GET" "user:%d:feed"`+"\n", user)
		}
	}
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	return path
}

// BenchmarkAnalyze times the whole program, from its start to its report.
func BenchmarkAnalyze(b *testing.B) {
	sizes, paths, results := []int{500_000, 5_000_000}, map[int]string{}, table(b, "Lines of MONITOR")
	for _, lines := range sizes {
		paths[lines] = writeCapture(b, lines)
	}
	for b.Loop() {
		for _, lines := range sizes {
			cmd, row, began := command(program, "analyze", paths[lines], "--shards", "8", "--json"), strconv.Itoa(lines), time.Now()
			if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), `"commands": `+row+",") {
				b.Fatalf("%v\n%s", err, output)
			}
			ended := cmd.ProcessState
			results.Add(row, "Lines a second", float64(lines)/time.Since(began).Seconds())
			results.Add(row, "Lines a second of CPU", float64(lines)/(ended.UserTime()+ended.SystemTime()).Seconds())
			results.Add(row, "Peak resident memory, MB", float64(ended.SysUsage().(*syscall.Rusage).Maxrss)/1024)
		}
	}
}
