package proxy

import (
	"sync"

	"github.com/heatsink/heatsink/internal/relief/ledger"
)

// keptStates are the states whose increments may be deferred or salted. hotkey.max_keys
// bounds them. They are listed so that a script needn't visit every hot key.
type keptStates struct {
	mu     sync.Mutex
	states map[*hotState]struct{}
}

func (k *keptStates) add(s *hotState) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.states == nil {
		k.states = map[*hotState]struct{}{}
	}
	k.states[s] = struct{}{}
}

func (k *keptStates) remove(s *hotState) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.states, s)
}

// unfolded returns the books whose keys lack increments that this process has acknowledged.
func (k *keptStates) unfolded() (books []*ledger.Book) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for s := range k.states {
		if s.book.Unfolded() > 0 {
			books = append(books, s.book)
		}
	}
	return books
}
