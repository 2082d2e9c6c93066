package bench

import (
	"net"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// StartCanned serves one reply to every command, to show what the load generator
// can do against a server that has no work.
func StartCanned(t testing.TB, reply []byte) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { answerAll(conn, reply) })
		}
	})
	return listener.Addr().String()
}

func answerAll(conn net.Conn, reply []byte) {
	socket, err := sock.Wrap(conn)
	if err != nil {
		return
	}
	defer socket.Close()
	var parser resp.Parser
	var replies []byte
	_ = socket.Consume(func(data []byte) (used int, err error) { // until the client leaves
		replies = replies[:0]
		for {
			_, length, err := parser.Next(data[used:])
			if err != nil {
				return used, err
			}
			if length == 0 {
				_, err = socket.Write(replies)
				return used, err
			}
			used, replies = used+length, append(replies, reply...)
		}
	})
}
