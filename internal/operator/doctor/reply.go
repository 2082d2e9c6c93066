package doctor

import (
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The helpers in this file parse a reply. All accept nil, which conn.ask returns after a failure.

// text is the content of a reply that isn't an aggregate, or empty for none.
func text(reply []byte) string {
	if len(reply) == 0 {
		return ""
	}
	return string(resp.Text(reply))
}

func elements(reply []byte) [][]byte {
	if len(reply) == 0 {
		return nil
	}
	return slices.Collect(resp.All(resp.Elements(reply)))
}

func field(reply []byte, name string) string {
	if len(reply) == 0 {
		return ""
	}
	return text(resp.Field(reply, name))
}

// refused reports whether reply is an error that begins with any of prefixes.
func refused(reply []byte, prefixes ...string) bool {
	return len(reply) > 0 && resp.HasError(reply, prefixes...)
}

func isError(reply []byte) bool { return refused(reply, "") }

func isUnknown(reply []byte) bool {
	return refused(reply, "ERR unknown command", "ERR unknown subcommand", "ERR Unknown subcommand")
}

func number(digits string) int {
	n, _ := strconv.Atoi(digits) // anything that isn't a number gives 0
	return n
}
