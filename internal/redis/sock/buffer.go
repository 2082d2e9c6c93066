package sock

import "sync"

// BufferSize is the capacity of a pooled buffer.
const BufferSize = 64 << 10

// largeSize is the capacity of the pooled buffer for a frame that doesn't fit in BufferSize.
const largeSize = 4 * BufferSize

var (
	buffers      = sync.Pool{New: func() any { return new([BufferSize]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}
)

// Buffer returns an empty buffer from a pool that all connections share, so
// that an idle one needs none.
func Buffer() []byte { return buffers.Get().(*[BufferSize]byte)[:0] }

// Recycle gives back a buffer. One that has grown is left to the collector.
func Recycle(buffer []byte) {
	switch cap(buffer) {
	case BufferSize:
		buffers.Put((*[BufferSize]byte)(buffer[:BufferSize]))
	case largeSize:
		largeBuffers.Put((*[largeSize]byte)(buffer[:largeSize]))
	}
}

// window holds the bytes that have been read and not yet used.
type window struct {
	buffer []byte
	start  int
}

// space returns room to read into.
func (w *window) space() []byte {
	switch unused := w.unused(); {
	case cap(w.buffer) < BufferSize:
		w.buffer = append(Buffer(), unused...)
		w.start = 0
	case cap(w.buffer) <= largeSize && w.start > 0: // a larger buffer is never overwritten; see Handler
		w.buffer = append(w.buffer[:0], unused...)
		w.start = 0
	}
	if unused := w.unused(); len(w.buffer) == cap(w.buffer) {
		grown := append(roomFor(2*len(unused)), unused...)
		Recycle(w.buffer)
		w.buffer = grown
		w.start = 0
	}
	return w.buffer[len(w.buffer):cap(w.buffer)]
}

func roomFor(size int) []byte {
	if size <= largeSize {
		return largeBuffers.Get().(*[largeSize]byte)[:0]
	}
	return make([]byte, 0, size)
}

// grow takes in n bytes that were read into space, and returns all unused bytes.
func (w *window) grow(n int) []byte {
	w.buffer = w.buffer[:len(w.buffer)+n]
	return w.unused()
}

// add takes in bytes that were read elsewhere, and returns all unused bytes.
func (w *window) add(data []byte) []byte {
	for len(data) > 0 {
		n := copy(w.space(), data)
		w.grow(n)
		data = data[n:]
	}
	return w.unused()
}

func (w *window) unused() []byte { return w.buffer[w.start:] }

func (w *window) discard(n int) { w.start += n }

// shrink keeps a connection that is waiting from holding much more than it has been sent.
func (w *window) shrink() {
	if unused := w.unused(); len(unused) < cap(w.buffer)/8 || len(unused) == 0 {
		kept := append([]byte(nil), unused...)
		Recycle(w.buffer)
		*w = window{buffer: kept}
	}
}
