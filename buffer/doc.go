// Package buffer turns the many writes of a hot key into few, in two ways.
//
// A [Batcher] gathers the writes that are waiting at the same moment, and a [Combiner] makes
// one write of them and gives each its own reply. The replies are exact.
//
// A [Counter] takes increments at once, and keeps the totals that are to be added to the key
// later. Its replies are estimates.
//
// Neither has a socket or a timer: the caller does the sending.
package buffer
