package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// Load is requests that arrive at a fixed rate, whether or not earlier ones have been
// answered. They are dealt in turn to the clients, and the clients to the addresses.
type Load struct {
	Addrs     []string
	Clients   int
	PerSecond int
	For       time.Duration
	Request   func(i int) []byte
	// Scattered deals them at random instead, so that each address gets them at random times.
	Scattered bool
}

// Same is a Request that never changes.
func Same(args ...string) func(int) []byte {
	frame := resp.Frame(args...)
	return func(int) []byte { return frame }
}

// Count returns how many requests there are.
func (l Load) Count() int { return int(int64(l.PerSecond) * int64(l.For) / int64(time.Second)) }

// Due returns how long after the first a request is to be sent.
func (l Load) Due(i int) time.Duration {
	return time.Duration(i) * time.Second / time.Duration(l.PerSecond)
}

var errAnswered = errors.New("every request has been answered")

// Run returns each request's latency. It counts from when the request was due, so a
// server that holds up the sender is charged for that too. Any goroutine may call it.
func (l Load) Run(t testing.TB) []time.Duration {
	latencies := make([]time.Duration, l.Count())
	var sockets []*sock.Conn
	for i := range min(l.Clients, len(latencies)) {
		socket, err := dial(l.Addrs[i%len(l.Addrs)])
		if err != nil {
			t.Error(err)
			return latencies
		}
		defer socket.Close()
		sockets = append(sockets, socket)
	}
	dealtTo := make([]int, len(latencies))
	hands := make([][]int, len(sockets)) // each client's requests
	for i := range dealtTo {
		dealtTo[i] = i % len(sockets)
		if l.Scattered {
			dealtTo[i] = rand.N(len(sockets))
		}
		hands[dealtTo[i]] = append(hands[dealtTo[i]], i)
	}
	start := time.Now().Add(5 * time.Millisecond) // for the readers to begin
	var clients sync.WaitGroup
	for client, socket := range sockets {
		if hands[client] == nil {
			continue
		}
		clients.Go(func() {
			if err := l.receive(socket, hands[client], start, latencies); !errors.Is(err, errAnswered) {
				t.Error(err)
				socket.Abort()
			}
		})
	}
	clients.Go(func() {
		wakeOnTime()
		for i := range latencies {
			sleepUntil(start.Add(l.Due(i)))
			_, _ = sockets[dealtTo[i]].Write(l.Request(i)) // its reader reports a failure
		}
	})
	clients.Wait()
	return latencies
}

// wakeOnTime gives the goroutine a thread for good, for sleepUntil. Go's own timers are a millisecond coarse.
func wakeOnTime() {
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
}

func sleepUntil(moment time.Time) {
	for wait := time.Until(moment); wait > 0; wait = time.Until(moment) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil)
	}
}

func dial(addr string) (*sock.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return sock.Wrap(conn)
}

func (l Load) receive(socket *sock.Conn, requests []int, start time.Time, latencies []time.Duration) error {
	var scanner resp.Scanner
	return socket.Consume(func(data []byte) (used int, err error) {
		for now := time.Since(start); len(requests) > 0; requests = requests[1:] {
			next := requests[0]
			length, err := scanner.Next(data[used:], 1)
			if length == 0 {
				return used, err
			}
			if reply := data[used:][:length]; resp.IsError(reply) {
				return used, fmt.Errorf("request %d: %s", next, resp.Text(reply))
			}
			used, latencies[next] = used+length, now-l.Due(next)
		}
		return used, errAnswered
	})
}
