package relief

import (
	"bytes"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// hideKeys takes the keys that begin with prefix out of a reply to KEYS, which is
// a list of them, or to SCAN, which is a cursor and a list.
func hideKeys(reply []byte, prefix string) []byte {
	if !bytes.Contains(reply, []byte(prefix)) {
		return reply
	}
	list := reply
	if _, second := resp.Cut(resp.Elements(reply)); len(second) > 0 && second[0] == '*' {
		list = second
	}
	if list[0] != '*' {
		return reply
	}
	var shown []byte
	count := 0
	for key := range resp.All(resp.Elements(list)) {
		if !bytes.HasPrefix(resp.Text(key), []byte(prefix)) {
			shown = append(shown, key...)
			count++
		}
	}
	return slices.Concat(reply[:len(reply)-len(list)], resp.AppendArray(nil, count), shown)
}
