package show

import (
	"strings"
	"testing"
)

func TestKeysAreEscapedAsRedisCliDoes(t *testing.T) {
	if got, want := Key("a b\"\\\n\x00\x1b\xffé", ""), `a b\"\\\n\x00\x1b\xff\xc3\xa9`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheEmptyKeyIsVisibleAndDistinct(t *testing.T) {
	if empty, quotes := Key("", ""), Key(`""`, ""); empty != `""` || quotes == empty {
		t.Errorf("got %s and %s", empty, quotes)
	}
}

func TestCutAndRedactedKeysStayDistinct(t *testing.T) {
	long := strings.Repeat("k", 5000)
	if a, b := Key(long+"a", ""), Key(long+"b", ""); a == b || len(a) > 200 {
		t.Errorf("got %s and %s", a, b)
	}
	if a, b := Key("session:secret", "session:*"), Key("session:secret2", "session:*"); a == b || !strings.HasPrefix(a, "session:*#") || strings.Contains(a, "secret") {
		t.Errorf("got %s and %s", a, b)
	}
}
