package buffer_test

import (
	"fmt"
	"time"

	"github.com/heatsink/heatsink/buffer"
)

// Three clients increment a counter that holds 100. The first goes at once, and the others
// gather while it is in flight.
func Example() {
	stored := int64(100)
	var inFlight []buffer.Batch[int64]
	batcher := buffer.NewBatcher(func(batch buffer.Batch[int64]) { inFlight = append(inFlight, batch) })

	for i, amount := range []int64{1, 2, 3} {
		client := &buffer.Sender{ID: uint64(i + 1)}
		batcher.Join(client, amount)
		client.Pause()
	}
	for len(inFlight) > 0 {
		batch := inFlight[0]
		inFlight = inFlight[1:]
		var sum buffer.Sum
		for _, amount := range batch.Members {
			sum.Add(amount)
		}
		fmt.Println("INCRBY", sum.Combined())
		stored += sum.Combined()
		for _, amount := range batch.Members {
			fmt.Println("  reply", sum.Reply(amount, stored))
		}
		batcher.Done()
	}
	// Output:
	// INCRBY 1
	//   reply 101
	// INCRBY 5
	//   reply 103
	//   reply 106
}

func ExampleCounter() {
	counter := buffer.NewCounter(buffer.Options{Interval: time.Second, Patience: time.Minute})
	source := counter.Open("mine", buffer.Totals{})

	// The server's side of a fold: it adds what each source has gained over its record.
	stored := buffer.Result{IsInteger: true, Value: 100, Records: map[string]buffer.Totals{"mine": {}}}
	fold := func() {
		fold := counter.BeginFold()
		for _, sent := range fold.Sources {
			record := stored.Records[sent.Name]
			stored.Value += sent.Up - record.Up - (sent.Down - record.Down)
			stored.Records[sent.Name] = sent.Totals
		}
		counter.EndFold(fold, stored)
	}

	fold() // to learn the value
	fmt.Println(counter.Add(source, 5))
	fmt.Println(counter.Add(source, -2))
	fold()
	fold() // which adds nothing more
	fmt.Println("stored:", stored.Value)
	// Output:
	// 105 true
	// 103 true
	// stored: 103
}
