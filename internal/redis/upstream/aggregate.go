package upstream

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Aggregate makes one reply from those of several shards.
func Aggregate(spread command.Spread, replies []Reply) Reply {
	if spread == command.AllUntilOne {
		// UNKILLABLE, or a failure, says more than the other shards' NOTBUSY.
		rank := func(r Reply) int {
			return slices.Index([]bool{!resp.IsError(r.Frame), !resp.HasError(r.Frame, "NOTBUSY"), true}, true)
		}
		return slices.MinFunc(replies, func(a, b Reply) int { return cmp.Compare(rank(a), rank(b)) })
	}
	if failed := FirstError(replies); failed != nil {
		return *failed
	}
	merged := replies[0]
	switch spread {
	case command.AllSum, command.ByKeySum:
		for _, next := range replies[1:] {
			merged.Frame = CombineNumbers(merged.Frame, next.Frame, func(a, b int64) int64 { return a + b })
		}
	case command.AllLeast:
		for _, next := range replies[1:] {
			merged.Frame = CombineNumbers(merged.Frame, next.Frame, func(a, b int64) int64 { return min(a, b) })
		}
	case command.AllJoin:
		joined := slices.Concat(elementsOf(replies)...)
		count := 0
		for range resp.All(joined) {
			count++
		}
		merged.Frame = append(resp.AppendArray(nil, count), joined...)
	case command.AllPick:
		if some := slices.DeleteFunc(replies, func(r Reply) bool { return resp.IsNull(r.Frame) }); len(some) > 0 {
			merged = some[rand.N(len(some))]
		}
	}
	return merged
}

// CombineNumbers applies op to the numbers of two replies that have the same shape.
func CombineNumbers(a, b []byte, op func(a, b int64) int64) []byte {
	if x, ok := resp.Int(a); ok {
		y, _ := resp.Int(b)
		return resp.AppendInt(nil, op(x, y))
	}
	combined := slices.Clone(resp.Header(a))
	others := resp.Elements(b)
	for element := range resp.All(resp.Elements(a)) {
		var other []byte
		other, others = resp.Cut(others)
		combined = append(combined, CombineNumbers(element, other, op)...)
	}
	return combined
}

// FirstError returns the first of replies that is an error, or nil.
func FirstError(replies []Reply) *Reply {
	if i := slices.IndexFunc(replies, func(r Reply) bool { return resp.IsError(r.Frame) }); i >= 0 {
		return &replies[i]
	}
	return nil
}

func elementsOf(replies []Reply) [][]byte {
	elements := make([][]byte, len(replies))
	for i, reply := range replies {
		elements[i] = resp.Elements(reply.Frame)
	}
	return elements
}
