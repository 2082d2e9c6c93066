package bench

// One client that waits for each reply.

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// RoundTrips sends n requests from one client, each when the last has been answered, and returns their latencies.
func RoundTrips(t testing.TB, addr string, n int, request func(i int) []byte) []time.Duration {
	conn, err := dialBlocking(addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()
	latencies := make([]time.Duration, n)
	for i := range latencies {
		frame, sent := request(i), time.Now()
		err := conn.roundTrip(frame)
		latencies[i] = time.Since(sent)
		if err != nil {
			t.Fatalf("request %d: %v", i, err)
		}
	}
	return latencies
}

// Bystander sends one request at a fixed rate. It is a process of its own, or it would wait whenever
// the runtime that drives a surge did.
type Bystander struct {
	Addr       string
	Request    []byte
	Every, For time.Duration
}

const bystanderVariable = "HEATSINK_TEST_BYSTANDER"

// Run returns each request's latency, from when it was due. The process runs on the cores of the caller's thread.
func (b Bystander) Run(t testing.TB) (latencies []time.Duration) {
	plan, _ := json.Marshal(b) // which has nothing that can fail
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), bystanderVariable+"="+string(plan))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err := errors.Join(err, json.Unmarshal(output, &latencies)); err != nil {
		t.Errorf("running a bystander: %v", err)
	}
	return latencies
}

// BeBystander must come first in TestMain. It doesn't return if Bystander.Run has started this process.
func BeBystander() {
	var b Bystander
	if json.Unmarshal([]byte(os.Getenv(bystanderVariable)), &b) != nil {
		return
	}
	latencies, err := b.measure()
	if err := errors.Join(err, json.NewEncoder(os.Stdout).Encode(latencies)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// measure lets one request stand for all that are overdue, as if they had been pipelined.
func (b Bystander) measure() (latencies []time.Duration, err error) {
	conn, err := dialBlocking(b.Addr)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	wakeOnTime()
	start := time.Now()
	for due := start; due.Sub(start) < b.For; {
		sleepUntil(due)
		sent := time.Now()
		if err := conn.roundTrip(b.Request); err != nil {
			return nil, err
		}
		for answered := time.Now(); !due.After(sent) && due.Sub(start) < b.For; due = due.Add(b.Every) {
			latencies = append(latencies, answered.Sub(due))
		}
	}
	return latencies, nil
}

// blockingConn has a socket that blocks, so that Go's poller adds nothing.
type blockingConn struct {
	fd    int
	reply []byte
}

func dialBlocking(addr string) (*blockingConn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	file, err := conn.(*net.TCPConn).File()
	if err := errors.Join(err, conn.Close()); err != nil {
		return nil, err
	}
	fd, err := unix.Dup(int(file.Fd())) // one that the poller has never seen
	return &blockingConn{fd, make([]byte, 4096)}, errors.Join(err, file.Close(), unix.SetNonblock(fd, false))
}

func (c *blockingConn) close() { _ = unix.Close(c.fd) }

// roundTrip is for a reply that comes in one read.
func (c *blockingConn) roundTrip(request []byte) error {
	_, _ = unix.Write(c.fd, request) // the read reports a failure
	length, err := unix.Read(c.fd, c.reply)
	if length <= 0 || resp.IsError(c.reply) {
		return errors.Join(fmt.Errorf("the reply was %q", c.reply[:max(length, 0)]), err)
	}
	return nil
}
