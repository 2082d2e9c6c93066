// Package slot maps keys to Redis Cluster's hash slots, and slots back to tags.
package slot

import (
	"bytes"
	"strconv"
	"sync"
)

// Count is the number of slots in a Cluster.
const Count = 16384

// None stands for the slot of a command that has no key.
const None = -1

// crcTables are for CRC-16/XMODEM. The nth has the CRC of each byte when n zeros follow it, so four bytes can be taken at a time.
var crcTables = func() (tables [4][256]uint16) {
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ 0x1021*(crc>>15)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// Of returns key's slot, which a non-empty {tag} in it decides alone.
func Of(key []byte) int {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if length := bytes.IndexByte(key[open+1:], '}'); length > 0 {
			key = key[open+1:][:length]
		}
	}
	var crc uint16
	for ; len(key) >= 4; key = key[4:] {
		crc = crcTables[3][key[0]^byte(crc>>8)] ^ crcTables[2][key[1]^byte(crc)] ^ crcTables[1][key[2]] ^ crcTables[0][key[3]]
	}
	for _, b := range key {
		crc = crc<<8 ^ crcTables[0][byte(crc>>8)^b]
	}
	return int(crc % Count)
}

var tags = sync.OnceValue(func() *[Count]int32 {
	var table [Count]int32
	var digits [8]byte
	for n, missing := int32(1), Count; missing > 0; n++ {
		if s := Of(strconv.AppendInt(digits[:0], int64(n), 10)); table[s] == 0 {
			table[s] = n
			missing--
		}
	}
	return &table
})

// Tag returns a hash tag for slot s, without braces: the least positive decimal
// number that hashes to it. Stored key names depend on this choice.
func Tag(s int) string { return strconv.Itoa(int(tags()[s])) }
