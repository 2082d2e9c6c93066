// Package keyhash names a key of a database by a number. Sidecars exchange these, so
// the function is part of a stored format.
package keyhash

import "github.com/cespare/xxhash/v2"

// Of returns the same number in every process.
func Of(db int, name []byte) uint64 {
	const odd = 0x9e3779b97f4a7c15 // spreads a small number over all the bits
	return xxhash.Sum64(name) ^ uint64(db)*odd
}
