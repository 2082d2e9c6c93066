package redistest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// ResolveEveryName makes all host names lead to an IPv4 address until the test ends,
// and returns a way to change it. No query leaves the process.
func ResolveEveryName(t testing.TB, ip string) (point func(ip string)) {
	var target atomic.Pointer[netip.Addr]
	point = func(ip string) { target.Store(new(netip.MustParseAddr(ip))) }
	point(ip)
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go answerQuery(ours, *target.Load()) // ends when the resolver closes theirs
		return theirs, nil
	}}
	return point
}

func answerQuery(conn net.Conn, ip netip.Addr) {
	defer conn.Close()
	var length uint16
	if binary.Read(conn, binary.BigEndian, &length) != nil {
		return
	}
	var message dnsmessage.Message
	if query, _ := io.ReadAll(io.LimitReader(conn, int64(length))); message.Unpack(query) != nil {
		return
	}
	message.Response, message.Authoritative = true, true
	if q := message.Questions[0]; q.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: ip.As4()}}}
	}
	if answer, err := message.Pack(); err == nil {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}
