package hotkey

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

// table is a hash table of fixed size that is read without a lock. Writers hold
// the detector's. A removed key keeps its link, so a reader that stands on it
// still reaches the rest of the chain.
type table[S any] struct {
	chains []atomic.Pointer[Key[S]]
	// Nearly every lookup is for a cold key. Each key sets one bit here, in the
	// word for its chain's group, so that those end without leaving the CPU's cache.
	marks []atomic.Uint64
}

const chainsPerMark = 8

func newTable[S any](capacity int) table[S] {
	chains := 1 << bits.Len(uint(capacity))
	return table[S]{make([]atomic.Pointer[Key[S]], chains), make([]atomic.Uint64, chains/chainsPerMark)}
}

func (t table[S]) index(hash uint64) uint64 { return hash & uint64(len(t.chains)-1) }

func mark(hash uint64) uint64 { return 1 << (hash >> 58) }

func (t table[S]) find(hash uint64, db int, name []byte) *Key[S] {
	i := t.index(hash)
	if t.marks[i/chainsPerMark].Load()&mark(hash) == 0 {
		return nil
	}
	for k := t.chains[i].Load(); k != nil; k = k.next.Load() {
		if k.hash == hash && k.db == db && k.name == string(name) {
			return k
		}
	}
	return nil
}

func (t table[S]) insert(k *Key[S]) {
	i := t.index(k.hash)
	k.next.Store(t.chains[i].Load())
	t.chains[i].Store(k)
	t.marks[i/chainsPerMark].Or(mark(k.hash))
}

func (t table[S]) remove(k *Key[S]) {
	i := t.index(k.hash)
	link := &t.chains[i]
	for link.Load() != k {
		link = &link.Load().next
	}
	link.Store(k.next.Load())

	group := i / chainsPerMark
	var marks uint64
	for other := range keysIn(t.chains[group*chainsPerMark:][:chainsPerMark]) {
		marks |= mark(other.hash)
	}
	t.marks[group].Store(marks)
}

// all yields every key. The current one may be removed.
func (t table[S]) all() iter.Seq[*Key[S]] { return keysIn(t.chains) }

func keysIn[S any](chains []atomic.Pointer[Key[S]]) iter.Seq[*Key[S]] {
	return func(yield func(*Key[S]) bool) {
		for i := range chains {
			for k := chains[i].Load(); k != nil; k = k.next.Load() {
				if !yield(k) {
					return
				}
			}
		}
	}
}
