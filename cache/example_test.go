package cache_test

import (
	"fmt"
	"time"

	"github.com/heatsink/heatsink/cache"
)

func Example() {
	var now time.Duration
	replies := cache.New[string, struct{}](cache.Options{Size: 1 << 20, Now: func() time.Duration { return now }})
	flags := replies.NewKey(cache.KeyOptions{})
	query := cache.Query[string]{Client: "app", Command: []byte("GET flags")}

	get := func(stored string) string {
		if entry, _ := flags.Find(query); entry != nil {
			return string(entry.Reply()) + ", from the cache"
		}
		entry := flags.NewEntry(query, cache.Terms{Version: flags.Version(), MaxAge: time.Second, Tracked: true})
		entry.Fill([]byte(stored)) // the server's reply
		return stored + ", fetched"
	}

	fmt.Println(get("on"))
	fmt.Println(get("on"))
	flags.NoteChange()
	fmt.Println(get("off"))
	now += time.Second
	fmt.Println(get("off"))
	// Output:
	// on, fetched
	// on, from the cache
	// off, fetched
	// off, fetched
}
