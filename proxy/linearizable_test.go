package proxy_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

type counter struct {
	exists bool
	value  int
}

// step returns a counter's state after a command, and the reply.
func (c counter) step(args []string) (counter, string) {
	switch {
	case args[0] == "SET":
		value, _ := strconv.Atoi(args[2])
		return counter{true, value}, redistest.OK
	case args[0] == "INCR":
		return counter{true, c.value + 1}, redistest.Int(c.value + 1)
	case args[0] == "DEL" && c.exists:
		return counter{}, redistest.Int(1)
	case args[0] == "DEL":
		return c, redistest.Int(0)
	case c.exists:
		return c, redistest.BulkInt(c.value)
	}
	return c, redistest.Nil
}

var counterModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := make([][]porcupine.Operation, 2)
		for _, op := range history {
			key := op.Input.([]string)[1][0] - 'a'
			byKey[key] = append(byKey[key], op)
		}
		return byKey
	},
	Init: func() any { return counter{} },
	Step: func(state, input, output any) (bool, any) {
		next, reply := state.(counter).step(input.([]string))
		return reply == output, next
	},
}

func TestHistoriesThroughOneSidecarAreLinearizableEvenWhenCached(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, `rules: [{match: "*", reads: cached}]`)
	const clients, operations = 8, 4000
	histories := make([][]porcupine.Operation, clients)
	h.together(clients, func(client int, conn *redistest.Conn) {
		if client%4 == 0 {
			conn.Do("AUTH", "default", "any") // another identity, so another connection to Redis
		}
		random := rand.New(rand.NewPCG(uint64(client), 1))
		for i := range operations {
			// Mostly reads on one key and increments on the other, or neither would be cached or merged.
			args, others := []string{"GET", "a"}, "INCR"
			if random.IntN(2) == 0 {
				args, others = []string{"INCR", "b"}, "GET"
			}
			switch dice := random.IntN(100); {
			case dice == 0:
				args[0] = "DEL"
			case dice <= 2:
				args = []string{"SET", args[1], strconv.Itoa((i*clients + client) * 1000)}
			case dice <= 6:
				args[0] = others
			}
			called := mono.Now()
			reply := conn.Do(args...)
			histories[client] = append(histories[client],
				porcupine.Operation{ClientId: client, Input: args, Call: int64(called), Output: reply, Return: int64(mono.Now())})
		}
	})
	if cached, merged := h.count(report.Cached), h.count(report.Merged); cached < 100 || merged < 100 {
		t.Errorf("only %d reads were cached and %d increments merged, which proves little", cached, merged)
	}
	if result := porcupine.CheckOperationsTimeout(counterModel, slices.Concat(histories...), 2*time.Minute); result != porcupine.Ok {
		t.Errorf("porcupine says %s", result)
	}
}
