package split

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// endless is more members than any key has, and can be added to without overflow.
	endless = 1 << 40
	// shallow is the offset, for each part, below which it is cheaper to fetch than to search.
	shallow = 64
)

// scoreOf runs the client's command on a member's part, and also returns its score or nil.
func (g gather) scoreOf(member []byte) (reply, score []byte, err error) {
	replies, err := g.transact(partOf(member, len(g.parts)), []query{forParts(g.args), ask("ZSCORE", member)}, nil)
	if err != nil {
		return nil, nil, err
	}
	return replies[0], resp.Text(replies[1]), errorIn(replies[0])
}

func (g gather) rank() ([]byte, error) {
	member := g.args[2]
	own, score, err := g.scoreOf(member)
	if err != nil {
		return nil, err
	}
	if score == nil {
		return g.inProtocol(own, false), nil
	}
	sides, err := g.readEach(func(i int) query {
		if i == partOf(member, len(g.parts)) {
			return nil
		}
		return query{[]byte("EVAL"), []byte(rankLua), []byte("1"), nil, score, member}
	})
	if err != nil {
		return nil, err
	}
	withScore := elements(own)
	if withScore != nil {
		own = withScore[0]
	}
	rank := integer(own)
	for _, side := range sides {
		if counts := elements(side); counts != nil && g.way.Reverse {
			rank += integer(counts[1])
		} else if counts != nil {
			rank += integer(counts[0])
		}
	}
	if withScore == nil {
		return resp.AppendInt(nil, rank), nil
	}
	return g.inProtocol(array([][]byte{resp.AppendInt(nil, rank), withScore[1]}), true), nil
}

// span is a range of a sorted set: count members after the first offset, in some order.
type span struct {
	by                  string // BYSCORE, BYLEX, or empty for ranks
	from, to            []byte
	reverse, withScores bool
	offset, count       int64
}

func (g gather) parseSpan() (s span, ok bool) {
	s = span{by: g.way.By, reverse: g.way.Reverse, from: g.args[2], to: g.args[3], count: -1}
	for options := g.args[4:]; len(options) > 0; options = options[1:] {
		option := strings.ToLower(string(options[0]))
		switch allowed := slices.Contains(g.way.Flags, option); {
		case option == "withscores":
			s.withScores = true
		case option == "limit" && len(options) > 2:
			offset, isOffset := resp.ParseInt(options[1])
			count, isCount := resp.ParseInt(options[2])
			if !isOffset || !isCount {
				return s, false
			}
			s.offset = min(offset, endless)
			s.count = min(count, endless)
			options = options[2:]
		case allowed && option == "rev" && !s.reverse:
			s.reverse = true
		case allowed && option != "rev" && s.by == "":
			s.by = strings.ToUpper(option)
		default:
			return s, false
		}
	}
	ok = (s.by != "" || s.count == -1) && (s.by != "BYLEX" || !s.withScores)
	if s.offset < 0 {
		s.offset = 0
		s.count = 0
	} else if s.count < 0 {
		s.count = endless
	}
	return s, ok
}

func (g gather) span() ([]byte, error) {
	s, ok := g.parseSpan()
	start, isStart := resp.ParseInt(s.from)
	stop, isStop := resp.ParseInt(s.to)
	if !ok || s.by == "" && (!isStart || !isStop) {
		return g.askForError()
	}
	flipped := false
	if s.by == "" {
		if start < 0 || stop < -1 {
			_, total, err := g.sizes()
			if err != nil {
				return nil, err
			}
			start = fromStart(start, total)
			stop = min(fromStart(stop, total), total-1)
			if stop < 0 {
				return g.list(nil, false, false), nil
			}
			flipped = total-1-stop < start
			if flipped { // it is nearer the other end
				start, stop = total-1-stop, total-1-start
				s.reverse = !s.reverse
			}
		} else if stop == -1 {
			stop = endless
		}
		s.offset = min(max(start, 0), endless)
		s.count = max(min(stop, endless)-s.offset+1, 0)
	}
	found, err := g.fetch(s)
	if flipped {
		slices.Reverse(found)
	}
	return g.list(found, s.withScores, true), err
}

func fromStart(index, total int64) int64 {
	if index < 0 {
		return index + total
	}
	return index
}

// window asks a part for count of its members in the span's order, after the first offset.
func (s span) window(offset, count int64) query {
	q := ask("ZRANGE", s.from, s.to, []byte(s.by), []byte("LIMIT"), digits(offset), digits(count))
	if s.by == "" && count == 0 {
		return nil
	} else if s.by == "" {
		q = ask("ZRANGE", digits(offset), digits(offset+count-1))
	}
	if s.reverse {
		q = append(q, []byte("REV"))
	}
	if s.by != "BYLEX" {
		q = append(q, []byte("WITHSCORES"))
	}
	return q
}

// scored is a member of a sorted set, and the part that it came from.
type scored struct {
	pair
	score float64
	part  int
}

// windows merges a window of each part.
func (g gather) windows(s span, offsets []int64, ahead, count int64) (merged []scored, err error) {
	replies, err := g.readEach(func(i int) query { return s.window(offsets[i]+ahead, count) })
	for i, reply := range replies {
		for _, p := range pairsIn(reply, s.by != "BYLEX") {
			m := scored{pair: p, part: i}
			if p.value != nil {
				m.score, _ = strconv.ParseFloat(string(resp.Text(p.value)), 64) // Redis wrote it
			}
			merged = append(merged, m)
		}
	}
	slices.SortFunc(merged, func(a, b scored) int {
		if s.reverse {
			a, b = b, a
		}
		if order := cmp.Compare(a.score, b.score); order != 0 {
			return order
		}
		return bytes.Compare(resp.Text(a.member), resp.Text(b.member))
	})
	return merged, err
}

// fetch asks each part for no more than could be in the span.
//
// A large offset is first reduced. Each part is asked for the member that is offset/width further on. In
// the part whose member sorts first, everything up to that member must come before the span, and is
// skipped.
func (g gather) fetch(s span) (found []pair, err error) {
	width := int64(len(g.parts))
	skipped := make([]int64, width)
	if s.count == 0 {
		s.offset = 0
	}
	for s.offset > shallow*width {
		step := s.offset / width
		probes, err := g.windows(s, skipped, step-1, 1)
		if len(probes) == 0 || err != nil {
			return nil, err
		}
		skipped[probes[0].part] += step
		s.offset -= step
	}
	merged, err := g.windows(s, skipped, 0, s.offset+s.count)
	merged = merged[min(s.offset, int64(len(merged))):]
	for _, m := range merged[:min(s.count, int64(len(merged)))] {
		found = append(found, m.pair)
	}
	return found, err
}
