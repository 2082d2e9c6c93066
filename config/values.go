package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// value is where one setting is kept.
type value interface {
	// set takes one text. Only a list takes more.
	set(texts []string) error
	// String gives the value as YAML, with no password.
	String() string
}

// list is a value that takes several texts.
type list interface{ takesList() }

// scalar is a value with one text.
type scalar[T any] struct {
	at       *T
	expected string
	parse    func(string) (T, bool)
	format   func(T) string
}

func (s scalar[T]) set(texts []string) error {
	parsed, ok := s.parse(texts[0])
	if !ok {
		return fmt.Errorf("expected %s, not %s", s.expected, quoteSafely(texts[0]))
	}
	*s.at = parsed
	return nil
}

func (s scalar[T]) String() string { return s.format(*s.at) }

// quoteSafely quotes a bad value, unless it is a URL in the wrong place, which
// may hold a password.
func quoteSafely(text string) string {
	if strings.Contains(text, "@") {
		return "something with an @"
	}
	return strconv.Quote(text)
}

func text(at *string) value {
	return scalar[string]{at, "text", func(s string) (string, bool) { return s, true }, strconv.Quote}
}

var fleetNames = regexp.MustCompile(`^[\w.-]{0,64}$`)

func fleetName(at *string) value {
	return scalar[string]{at, "up to 64 letters, digits, dots, dashes and underscores", func(s string) (string, bool) {
		return s, fleetNames.MatchString(s)
	}, strconv.Quote}
}

func keyPrefix(at *string) value {
	return scalar[string]{at, "a prefix that isn't empty and has no { or }", func(s string) (string, bool) {
		return s, s != "" && !strings.ContainsAny(s, "{}")
	}, strconv.Quote}
}

func journal(at *string) value {
	return scalar[string]{at, "a directory, or none", func(s string) (string, bool) {
		if strings.EqualFold(s, "none") {
			return "none", true
		}
		return s, !isOff(s) && !slices.Contains([]string{"no", "on", "yes", "true"}, strings.ToLower(s))
	}, strconv.Quote}
}

func isOff(s string) bool { return strings.EqualFold(s, "off") || strings.EqualFold(s, "false") }

func address(at *string, mayBeOff bool) value {
	expected := "host:port or unix:PATH"
	if mayBeOff {
		expected = "host:port, unix:PATH or off"
	}
	return scalar[string]{at, expected, func(s string) (string, bool) {
		if path, ok := strings.CutPrefix(s, "unix:"); ok {
			return s, path != ""
		}
		if isOff(s) {
			return "", mayBeOff
		}
		return s, isHostAndPort(s)
	}, func(s string) string {
		if s == "" {
			return "off"
		}
		return strconv.Quote(s)
	}}
}

func isHostAndPort(s string) bool {
	_, port, err := net.SplitHostPort(s)
	return err == nil && isPort(port) && !strings.ContainsAny(s, "/@, ")
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

// fileMode takes octal digits, as chmod does.
func fileMode(at *fs.FileMode) value {
	return orWord(scalar[fs.FileMode]{at, "permissions in octal, such as 0660", func(s string) (fs.FileMode, bool) {
		bits, err := strconv.ParseUint(strings.TrimPrefix(s, "0o"), 8, 9)
		return fs.FileMode(bits), err == nil && bits != 0
	}, func(mode fs.FileMode) string { return fmt.Sprintf("%#o", uint32(mode)) }}, "umask", 0)
}

func mode(observe *bool) value { return either(observe, "active", "observe") }

// either takes one word for false and another for true.
func either(at *bool, no, yes string) value {
	return scalar[bool]{at, no + " or " + yes, func(s string) (bool, bool) {
		return s == yes, s == yes || s == no
	}, func(on bool) string {
		if on {
			return yes
		}
		return no
	}}
}

func boolean(at *bool) value {
	return scalar[bool]{at, "true or false", func(s string) (bool, bool) {
		on := slices.Contains([]string{"true", "on", "yes"}, strings.ToLower(s))
		return on, on || isOff(s) || strings.EqualFold(s, "no")
	}, strconv.FormatBool}
}

// choice takes the names in the order of T's constants.
func choice[T ~uint8](at *T, names ...string) value {
	return scalar[T]{at, oneOf(names), func(s string) (T, bool) {
		i := slices.Index(names, s)
		return T(i), i >= 0
	}, func(v T) string { return names[v] }}
}

func oneOf(names []string) string {
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

func count(at *int, most int) scalar[int] {
	return scalar[int]{at, fmt.Sprintf("a whole number from 1 to %d", most), func(s string) (int, bool) {
		n, err := strconv.Atoi(strings.ReplaceAll(s, "_", ""))
		return n, err == nil && 1 <= n && n <= most
	}, strconv.Itoa}
}

func width(at *int) value {
	return scalar[int]{at, fmt.Sprintf("off, auto or a width from 2 to %d", maxWidth), func(s string) (int, bool) {
		switch {
		case isOff(s):
			return 0, true
		case s == "auto":
			return SaltAuto, true
		}
		n, err := strconv.Atoi(s)
		return n, err == nil && 2 <= n && n <= maxWidth
	}, func(n int) string {
		switch n {
		case 0:
			return "off"
		case SaltAuto:
			return "auto"
		}
		return strconv.Itoa(n)
	}}
}

func duration(at *time.Duration, least time.Duration) value { return durationUpTo(at, least, day) }

func durationUpTo(at *time.Duration, least, most time.Duration) scalar[time.Duration] {
	longest := strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(most.String())
	expected := fmt.Sprintf("a duration with its unit, such as 250ms, from %v to %s", least, longest)
	return scalar[time.Duration]{at, expected, func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(strings.ReplaceAll(s, " ", ""))
		return d, err == nil && least <= d && d <= most
	}, time.Duration.String}
}

// orWord also takes a word, which stands for one value.
func orWord[T comparable](s scalar[T], word string, meaning T) scalar[T] {
	return scalar[T]{s.at, word + ", or " + s.expected, func(text string) (T, bool) {
		if text == word || word == "off" && isOff(text) {
			return meaning, true
		}
		return s.parse(text)
	}, func(v T) string {
		if v == meaning {
			return word
		}
		return s.format(v)
	}}
}

func pace(at *time.Duration) value {
	return orWord(orWord(durationUpTo(at, time.Millisecond, maxPace), "off", PaceOff), "auto", PaceAuto)
}

func lease(at *time.Duration) value { return orWord(durationUpTo(at, minLease, MaxLease), "off", 0) }

func acks(at *int) value { return orWord(orWord(count(at, maxAcks), "all", AcksAll), "off", 0) }

func percentOrOff(at *float64) value {
	return orWord(scalar[float64]{at, "a percentage with its sign, such as 60%, above 0% and up to 100%", func(s string) (float64, bool) {
		number, hasSign := strings.CutSuffix(s, "%")
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		return percent, hasSign && err == nil && 0 < percent && percent <= 100
	}, func(percent float64) string { return fmt.Sprint(percent, "%") }}, "off", 0)
}

// Redis's units and Kubernetes's agree wherever they overlap, case aside.
var (
	sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]*)$`)
	sizeUnits  = map[string]float64{
		"": 1, "b": 1, "k": 1e3, "m": 1e6, "g": 1e9,
		"kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}
)

func size(at *int) value {
	return scalar[int]{at, "a size such as 64mb or 64Mi, from 1kb to 1024gb", func(s string) (int, bool) {
		parts := sizeSyntax.FindStringSubmatch(strings.ToLower(s))
		if parts == nil {
			return 0, false
		}
		number, err := strconv.ParseFloat(parts[1], 64)
		bytes := number * sizeUnits[parts[2]]
		return int(bytes), err == nil && 1<<10 <= bytes && bytes <= 1<<40
	}, func(bytes int) string {
		for _, unit := range []string{"gb", "mb", "kb"} {
			if per := int(sizeUnits[unit]); bytes%per == 0 {
				return strconv.Itoa(bytes/per) + unit
			}
		}
		return strconv.Itoa(bytes)
	}}
}

// urls is one Redis URL or a list. Its errors never repeat one, for the password.
type urls struct{ at *[]string }

func (urls) takesList() {}

func (u urls) set(texts []string) error {
	if len(texts) == 0 {
		return errors.New("expected at least one URL")
	}
	var checked []string
	for _, text := range texts {
		text = withRedisScheme(text)
		if err := checkURL(text); err != nil {
			return err
		}
		checked = append(checked, text)
	}
	*u.at = checked
	return nil
}

// withRedisScheme gives Redis's own scheme to a URL that has Valkey's, and to a bare host:port.
func withRedisScheme(text string) string {
	scheme, rest, _ := strings.Cut(text, "://")
	switch {
	case strings.EqualFold(scheme, "valkey"):
		return "redis://" + rest
	case strings.EqualFold(scheme, "valkeys"):
		return "rediss://" + rest
	case isHostAndPort(text):
		return "redis://" + text
	}
	return text
}

func checkURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil, u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix", u.Opaque != "",
		u.Scheme != "unix" && (u.Hostname() == "" || u.Port() != "" && !isPort(u.Port())),
		u.Scheme == "unix" && (u.Path == "" || u.Host != ""):
		return errors.New("expected redis://[USER:PASSWORD@]HOST[:PORT], the same with rediss:// for TLS, HOST:PORT, or unix:///PATH, with special characters percent-encoded")
	case u.RawQuery != "" || u.Fragment != "":
		return errors.New("the URL has a ? or # part, which heatsink doesn't read: its options are settings, such as redis.timeout and redis.tls, " +
			"and in a password these characters must be percent-encoded")
	case u.Scheme != "unix" && strings.Trim(u.Path, "/0") != "":
		return errors.New("expected a URL with no database, since each client selects its own")
	}
	return nil
}

func (u urls) String() string {
	var shown []string
	for _, text := range *u.at {
		if parsed, err := url.Parse(text); err == nil {
			shown = append(shown, strconv.Quote(parsed.Redacted()))
		}
	}
	if len(shown) == 1 {
		return shown[0]
	}
	return "[" + strings.Join(shown, ", ") + "]"
}

// addresses is one host:port or a list.
type addresses struct{ at *[]string }

func (addresses) takesList() {}

func (a addresses) set(texts []string) error {
	for _, text := range texts {
		if !isHostAndPort(text) {
			return fmt.Errorf("expected a list of host:port, not %s", quoteSafely(text))
		}
	}
	*a.at = texts
	return nil
}

func (a addresses) String() string { return strings.ReplaceAll(fmt.Sprintf("%q", *a.at), " ", ", ") }
