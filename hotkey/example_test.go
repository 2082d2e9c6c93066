package hotkey_test

import (
	"fmt"
	"time"

	"github.com/heatsink/heatsink/hotkey"
)

func Example() {
	var now time.Duration
	detector := hotkey.New(hotkey.Options[struct{}]{
		Settings: hotkey.Settings{Threshold: 50, Bandwidth: 1 << 20, Cooldown: 2 * time.Second, MaxKeys: 100},
		Now:      func() time.Duration { return now },
		Admit: func(_ int, name string, _ func() bool) *struct{} {
			fmt.Println(name, "is hot")
			return new(struct{})
		},
		Release: func(*struct{}) bool {
			fmt.Println("it has cooled")
			return true
		},
	})

	for i := range 100 {
		detector.Observe(0, []byte("celebrity"), false, 30)
		detector.Observe(0, fmt.Append(nil, "user:", i), false, 30)
	}
	for now < 5*time.Second {
		now += hotkey.TickInterval
		detector.Tick()
	}
	// Output:
	// celebrity is hot
	// it has cooled
}
