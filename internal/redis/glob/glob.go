// Package glob matches keys as Redis's KEYS does: by bytes, with *, ?, [a-z],
// [^a] and backslash escapes.
package glob

// Match reports whether key matches pattern, in O(len(pattern) × len(key)).
func Match(pattern string, key []byte) bool {
	if len(key) == 0 { // which even ** doesn't match in Redis
		return pattern == "" || pattern == "*"
	}
	// On a mismatch, let the latest star match one more byte and retry. Earlier stars never need to be
	// revisited.
	afterStar := -1
	starEnd := 0
	p := 0
	k := 0
	for k < len(key) {
		if p < len(pattern) {
			if pattern[p] == '*' {
				p++
				if p == len(pattern) {
					return true
				}
				afterStar = p
				starEnd = k
				continue
			}
			if width, ok := matchByte(pattern[p:], key[k]); ok {
				p += width
				k++
				continue
			}
		}
		if afterStar < 0 {
			return false
		}
		starEnd++
		p = afterStar
		k = starEnd
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchByte matches b against the first element of pattern, and returns that
// element's width.
func matchByte(pattern string, b byte) (width int, ok bool) {
	switch {
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '[':
		return matchClass(pattern, b)
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == b
	}
	return 1, pattern[0] == b
}

func matchClass(pattern string, b byte) (width int, ok bool) {
	i := 1
	negated := i < len(pattern) && pattern[i] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern) && pattern[i] != ']'; i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			ok = ok || pattern[i] == b
		case i+2 < len(pattern) && pattern[i+1] == '-':
			// Redis compares the ends of a range as C chars, which are signed on x86.
			from := int8(pattern[i])
			to := int8(pattern[i+2])
			ok = ok || min(from, to) <= int8(b) && int8(b) <= max(from, to)
			i += 2
		default:
			ok = ok || pattern[i] == b
		}
	}
	return min(i+1, len(pattern)), ok != negated
}

// Quote returns a pattern that matches literal and nothing else.
func Quote(literal string) string {
	var pattern []byte
	for _, b := range []byte(literal) {
		switch b {
		case '*', '?', '[', '\\':
			pattern = append(pattern, '\\')
		}
		pattern = append(pattern, b)
	}
	return string(pattern)
}
