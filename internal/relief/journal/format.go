package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Format 1. Numbers are little-endian, and each checksum is CRC-32C.
//
//	file    ┌ "heatsink journal" 16 ┬ version 4 ┬ checksum of those 4 ┬ record … ┐
//
//	record  ┌ checksum of the rest 4 ┬ length of the body 4 ┬ body ┐
//
//	body    ┌ ended 1 ┬ database 8 ┬ up 8 ┬ down 8 ┬ folded up 8 ┬ folded down 8 ┬ source ┬ key ┬ record's key ┐
//	                                                             each of the three: length 2, then bytes
//
// A record says all that there is to know of its source, so one that is damaged
// takes no other with it. Of the records for a source, the last counts. A file that
// is written afresh ends with a record for no source, so that damage to the one before
// can't pass for a torn tail.
const (
	magic      = "heatsink journal"
	version    = 1
	headerSize = len(magic) + 8
	frameSize  = 8
	fixedSize  = 1 + 5*8
	maxBody    = fixedSize + 3*(2+1<<16)
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.LittleEndian
)

// Entry is the state of one source of deferred increments.
type Entry struct {
	Source    string
	DB        int
	Key       string
	RecordKey string // where Redis keeps what has been folded
	Progress
}

// Progress is a source's totals, and how much of them is known to be in Redis.
type Progress struct{ Up, Down, FoldedUp, FoldedDown int64 }

func appendHeader(dst []byte) []byte {
	header := order.AppendUint32([]byte(magic), version)
	return order.AppendUint32(append(dst, header...), crc32.Checksum(header, castagnoli))
}

func appendRecord(dst []byte, e Entry, ended bool) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, frameSize+1)...)
	if ended {
		dst[len(dst)-1] = 1
	}
	for _, n := range [...]int64{int64(e.DB), e.Up, e.Down, e.FoldedUp, e.FoldedDown} {
		dst = order.AppendUint64(dst, uint64(n))
	}
	for _, text := range [...]string{e.Source, e.Key, e.RecordKey} {
		dst = append(order.AppendUint16(dst, uint16(len(text))), text...)
	}
	order.PutUint32(dst[start+4:], uint32(len(dst)-start-frameSize))
	order.PutUint32(dst[start:], crc32.Checksum(dst[start+4:], castagnoli))
	return dst
}

// contents is what a file holds.
type contents struct {
	live map[string]Entry // by source
	// torn counts the bytes of a last record that is incomplete, so that nobody was
	// told that it had been written. damaged counts all others that can't be read.
	torn, damaged int
}

var errNotAJournal = errors.New("it isn't a journal, or its header is damaged")

func parse(data []byte) (contents, error) {
	found := contents{live: map[string]Entry{}}
	switch header := appendHeader(nil); {
	case bytes.HasPrefix(header, data):
		return found, nil
	case bytes.HasPrefix(data, header):
	case len(data) >= headerSize && bytes.HasPrefix(data, []byte(magic)) &&
		order.Uint32(data[headerSize-4:]) == crc32.Checksum(data[:headerSize-4], castagnoli):
		return found, fmt.Errorf("it is in format %d, which this version doesn't know", order.Uint32(data[len(magic):]))
	default:
		return found, errNotAJournal
	}
	whole := data
	skipped := 0
	data = data[headerSize:]
	for len(data) > 0 {
		e, ended, size := readRecord(data)
		if size == 0 {
			data = data[1:]
			skipped++
			continue
		}
		data = data[size:]
		found.damaged += skipped
		skipped = 0
		found.live[e.Source] = e
		if ended {
			delete(found.live, e.Source)
		}
	}
	if isTorn(whole[len(whole)-skipped:]) {
		found.torn = skipped
	} else {
		found.damaged += skipped
	}
	return found, nil
}

// isTorn reports whether tail is the start of a record. After a loss of power it may
// be followed by zeros, where the file had grown and its data hadn't been written.
func isTorn(tail []byte) bool {
	tail = bytes.TrimRight(tail, "\x00")
	if len(tail) < frameSize {
		return true
	}
	length := int64(order.Uint32(tail[4:]))
	return length <= maxBody && int64(len(tail)-frameSize) < length
}

// readRecord returns a size of 0 unless data begins with a good record.
func readRecord(data []byte) (e Entry, ended bool, size int) {
	if len(data) < frameSize {
		return e, false, 0
	}
	length := int64(order.Uint32(data[4:]))
	if length < fixedSize || length > int64(min(maxBody, len(data)-frameSize)) {
		return e, false, 0
	}
	size = frameSize + int(length)
	if order.Uint32(data) != crc32.Checksum(data[4:size], castagnoli) {
		return e, false, 0
	}
	body := data[frameSize:size]
	number := func(i int) int64 { return int64(order.Uint64(body[1+8*i:])) }
	e.DB = int(number(0))
	e.Progress = Progress{number(1), number(2), number(3), number(4)}
	rest := body[fixedSize:]
	for _, text := range [...]*string{&e.Source, &e.Key, &e.RecordKey} {
		if len(rest) < 2 || len(rest) < 2+int(order.Uint16(rest)) {
			return e, false, 0
		}
		end := 2 + int(order.Uint16(rest))
		*text = string(rest[2:end])
		rest = rest[end:]
	}
	return e, body[0] != 0, size
}
