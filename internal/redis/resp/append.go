package resp

import "strconv"

// AppendCommand appends args as an array of bulk strings.
func AppendCommand[T string | []byte](dst []byte, args ...T) []byte {
	dst = AppendArray(dst, len(args))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// Frame returns a new frame for a command.
func Frame(args ...string) []byte { return AppendCommand(nil, args...) }

// AppendArray appends the header of an array of n elements.
func AppendArray(dst []byte, n int) []byte { return appendLine(dst, '*', int64(n)) }

// AppendInt appends an integer reply.
func AppendInt(dst []byte, n int64) []byte { return appendLine(dst, ':', n) }

// AppendBulk appends a bulk string.
func AppendBulk[T string | []byte](dst []byte, text T) []byte {
	dst = appendLine(dst, '$', int64(len(text)))
	return append(append(dst, text...), '\r', '\n')
}

const plainText = "txt:"

// AppendVerbatim appends text that is meant for people, as INFO's is.
func AppendVerbatim(dst, text []byte, resp3 bool) []byte {
	if !resp3 {
		return AppendBulk(dst, text)
	}
	dst = append(appendLine(dst, '=', int64(len(plainText)+len(text))), plainText...)
	return append(append(dst, text...), '\r', '\n')
}

// AppendMap appends the header of a map of n pairs.
func AppendMap(dst []byte, n int, resp3 bool) []byte {
	if !resp3 {
		return AppendArray(dst, 2*n)
	}
	return appendLine(dst, '%', int64(n))
}

// AppendBulkInt appends n as a bulk string.
func AppendBulkInt(dst []byte, n int64) []byte {
	var digits [20]byte
	return AppendBulk(dst, strconv.AppendInt(digits[:0], n, 10))
}

// Error returns an error reply. Line breaks in text become spaces, as in Redis.
func Error(text string) []byte {
	reply := []byte("-" + text + "\r\n")
	for i, b := range reply[:len(reply)-2] {
		if b == '\r' || b == '\n' {
			reply[i] = ' '
		}
	}
	return reply
}

// Refused begins the errors that are heatsink's own.
const Refused = "ERR heatsink: "

// Refusal returns an error reply that is heatsink's own, and says so.
func Refusal(reason string) []byte { return Error(Refused + reason) }

func appendLine(dst []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}
