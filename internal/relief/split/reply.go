package split

import "github.com/heatsink/heatsink/internal/redis/resp"

// The parts are asked in RESP2, so that one transaction can serve clients of both protocols.

var (
	replyNull      = []byte("$-1\r\n")
	replyWrongType = resp.Error("WRONGTYPE Operation against a key holding the wrong kind of value")
)

func array(elements [][]byte) []byte { return aggregate('*', len(elements), elements) }

func aggregate(kind byte, count int, runs [][]byte) []byte {
	reply := resp.AppendArray(nil, count)
	reply[0] = kind
	for _, run := range runs {
		reply = append(reply, run...)
	}
	return reply
}

// upgrade appends a RESP2 reply as RESP3 has it. doubles says that its strings are numbers.
func upgrade(dst, reply []byte, doubles bool) []byte {
	switch {
	case resp.IsNull(reply):
		return append(dst, "_\r\n"...)
	case reply[0] == '$' && doubles:
		return append(append(append(dst, ','), resp.Text(reply)...), "\r\n"...)
	case reply[0] == '*':
		dst = append(dst, resp.Header(reply)...)
		for element := range resp.All(resp.Elements(reply)) {
			dst = upgrade(dst, element, doubles)
		}
		return dst
	}
	return append(dst, reply...)
}

// pair is a member and its value, as replies.
type pair struct{ member, value []byte }

// pairsIn reads a list of members, each with a value if valued.
func pairsIn(reply []byte, valued bool) (pairs []pair) {
	for rest := resp.Elements(reply); len(rest) > 0; {
		var p pair
		p.member, rest = resp.Cut(rest)
		if valued {
			p.value, rest = resp.Cut(rest)
		}
		pairs = append(pairs, p)
	}
	return pairs
}

// list returns members, each with its value if valued.
func (g gather) list(pairs []pair, valued, doubles bool) []byte {
	count := len(pairs)
	if valued && !g.resp3 {
		count *= 2
	}
	reply := resp.AppendArray(nil, count)
	for _, p := range pairs {
		switch {
		case !valued:
			reply = append(reply, p.member...)
		case g.resp3:
			reply = upgrade(append(resp.AppendArray(reply, 2), p.member...), p.value, doubles)
		default:
			reply = append(append(reply, p.member...), p.value...)
		}
	}
	return reply
}

func (g gather) inProtocol(reply []byte, doubles bool) []byte {
	if g.resp3 {
		return upgrade(nil, reply, doubles)
	}
	return reply
}
