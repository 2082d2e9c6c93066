package split

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// maxRepeats bounds a pick of random members that may repeat, since any count is allowed.
const maxRepeats = 1 << 20

// gather is a read of the whole collection. After a wrongState it is run again from the start.
type gather struct {
	*view
	way   *command.Collection
	args  [][]byte
	resp3 bool
}

func (g gather) reply() ([]byte, error) {
	switch g.way.Way {
	case command.Sum:
		_, total, err := g.count(forParts(g.args))
		return resp.AppendInt(nil, total), err
	case command.Join:
		return g.join()
	case command.Rank:
		return g.rank()
	case command.Range:
		return g.span()
	case command.Random:
		return g.random()
	case command.Scan:
		return g.scan()
	case command.Search:
		return g.search()
	default:
		return g.distance()
	}
}

// askForError handles a command that heatsink can't parse. It sends it to the largest part, so that the
// client gets Redis's own error.
func (g gather) askForError() ([]byte, error) {
	sizes, total, err := g.sizes()
	if err != nil {
		return nil, err
	}
	reply, err := g.read(slices.Index(sizes, slices.Max(sizes)), forParts(g.args))
	if err != nil || total == 0 {
		return reply, err
	}
	return nil, errors.New("these options can't be used on a split key")
}

func (g gather) join() ([]byte, error) {
	replies, err := g.readAll(forParts(g.args))
	if err != nil {
		return nil, err
	}
	count := 0
	for i, reply := range replies {
		header := resp.Header(reply)
		n, _ := resp.ParseInt(resp.Text(header))
		count += int(n)
		replies[i] = reply[len(header):]
	}
	switch {
	case g.resp3 && g.way.Set:
		return aggregate('~', count, replies), nil
	case g.resp3 && g.way.Map:
		return aggregate('%', count/2, replies), nil
	}
	return aggregate('*', count, replies), nil
}

// random gives each member the same chance, however the parts differ in size.
func (g gather) random() ([]byte, error) {
	count := int64(1)
	ok := true
	if len(g.args) > 2 {
		count, ok = resp.ParseInt(g.args[2])
	}
	valued := len(g.args) == 4 && g.way.With != "" && resp.Is(g.args[3], g.way.With)
	switch {
	case !ok || len(g.args) > 3 && !valued:
		return g.askForError()
	case count < -maxRepeats:
		return nil, fmt.Errorf("a split key gives at most %d random members that may repeat", maxRepeats)
	}
	sizes, total, err := g.sizes()
	if err != nil {
		return nil, err
	}
	counts := distribute(count, sizes, total)
	replies, err := g.readEach(func(i int) query {
		if counts[i] == 0 {
			return nil
		}
		return append(query{g.args[0], nil, digits(counts[i])}, g.args[min(3, len(g.args)):]...)
	})
	var picked []pair
	for _, reply := range replies {
		picked = append(picked, pairsIn(reply, valued)...)
	}
	rand.Shuffle(len(picked), func(i, j int) { picked[i], picked[j] = picked[j], picked[i] })
	switch {
	case err != nil || len(g.args) > 2:
		return g.list(picked, valued, g.way.Doubles), err
	case total == 0:
		return g.inProtocol(replyNull, false), nil
	case len(picked) == 0: // its part has just been emptied
		return nil, wrongState(open)
	}
	return picked[0].member, nil
}

// distribute decides how many random members to take from each part, by drawing count times from all of
// them. As in SRANDMEMBER, a negative count allows repeats.
func distribute(count int64, sizes []int64, total int64) (counts []int64) {
	if count >= total {
		return sizes
	}
	counts = make([]int64, len(sizes))
	for count != 0 && total > 0 {
		i := 0
		for draw := rand.N(total); draw >= sizes[i]; i++ {
			draw -= sizes[i]
		}
		if count < 0 {
			counts[i]--
			count++
		} else {
			count--
			counts[i]++
			sizes[i]--
			total--
		}
	}
	return counts
}

// A cursor stays below 2^53, for drivers that keep it in a double:
//
//	1 | the part's own cursor: 32 bits | a hash of the group's ID: 12 bits | the part: 8 bits
//
// One from another layout, or from a plain key, begins again, so no member is missed.
const (
	ourCursor = 1 << 52
	partBits  = 8
	groupBits = 12
)

// isOurCursor reports whether a plain key must be given 0 instead.
func isOurCursor(text []byte) bool {
	cursor, ok := resp.ParseInt(text)
	return ok && cursor>>52 == 1
}

func (g gather) scan() ([]byte, error) {
	cursor, err := strconv.ParseUint(string(g.args[2]), 10, 64)
	if err != nil {
		return g.askForError()
	}
	const placeBits = partBits + groupBits
	tag := uint64(crc32.ChecksumIEEE([]byte(g.Parts.ID))) % (1 << groupBits)
	i := cursor % (1 << partBits)
	position := cursor % ourCursor >> placeBits
	if !isOurCursor(g.args[2]) || cursor%(1<<placeBits)>>partBits != tag || i >= uint64(len(g.parts)) {
		i = 0
		position = 0
	}
	q := forParts(g.args)
	q[2] = digits(int64(position))
	reply, err := g.read(int(i), q)
	if err != nil {
		return nil, err
	}
	page := elements(reply)
	position, _ = strconv.ParseUint(string(resp.Text(page[0])), 10, 64)
	if position == 0 {
		i++
	}
	cursor = 0
	if i < uint64(len(g.parts)) {
		cursor = ourCursor | position<<placeBits | tag<<partBits | i
	}
	return array([][]byte{resp.AppendBulkInt(nil, int64(cursor)), page[1]}), nil
}
