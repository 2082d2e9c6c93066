package show

import (
	"strings"
	"testing"
)

func TestKeysAreEscapedAsRedisCliDoes(t *testing.T) {
	if got, want := Key("a b\"\\\n\x00\x1b\xffé", ""), `a b\"\\\n\x00\x1b\xffé`; got != want {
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

func TestOnlyWhatCanBeSeenStaysReadable(t *testing.T) {
	for key, want := range map[string]string{
		"商品:🔥": "商品:🔥", "a\u202eb": `a\xe2\x80\xaeb`, "a\u200bb": `a\xe2\x80\x8bb`, "\u009b": `\xc2\x9b`, "\u00a0": `\xc2\xa0`, "\xe5\x95": `\xe5\x95`,
	} {
		if got := Key(key, ""); got != want || Unescape(got) != key {
			t.Errorf("%q: got %s, want %s", key, got, want)
		}
	}
}
