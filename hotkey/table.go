package hotkey

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

// table is a hash table of fixed size that is read without a lock. Writers hold
// the detector's. A removed key keeps its link, so a reader that stands on it
// still reaches the rest of the chain.
type table[S any] []atomic.Pointer[Key[S]]

func newTable[S any](capacity int) table[S] {
	return make(table[S], 1<<bits.Len(uint(capacity)))
}

func (t table[S]) chain(hash uint64) *atomic.Pointer[Key[S]] { return &t[hash&uint64(len(t)-1)] }

func (t table[S]) find(hash uint64, db int, name []byte) *Key[S] {
	for k := t.chain(hash).Load(); k != nil; k = k.next.Load() {
		if k.hash == hash && k.db == db && k.name == string(name) {
			return k
		}
	}
	return nil
}

func (t table[S]) insert(k *Key[S]) {
	head := t.chain(k.hash)
	k.next.Store(head.Load())
	head.Store(k)
}

func (t table[S]) remove(k *Key[S]) {
	link := t.chain(k.hash)
	for link.Load() != k {
		link = &link.Load().next
	}
	link.Store(k.next.Load())
}

// all yields every key. The current one may be removed.
func (t table[S]) all() iter.Seq[*Key[S]] {
	return func(yield func(*Key[S]) bool) {
		for i := range t {
			for k := t[i].Load(); k != nil; k = k.next.Load() {
				if !yield(k) {
					return
				}
			}
		}
	}
}
