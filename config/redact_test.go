package config_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/config"
)

const token = "Xk3fQ9zLp0Vb7Rt2mYw8HcJd5NgA1uEo"

func redacting(t *testing.T) *config.Config {
	t.Helper()
	settings, err := config.Parse("test", []byte(`rules:
  - {match: "open:a:*", redact: auto}
  - {match: "open:*", redact: false}
  - {match: "mail:*", redact: true}
  - {match: "one:`+token+`", redact: yes, pin: true}`), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func TestRedactHasThreeStatesThatSurvivePrinting(t *testing.T) {
	printed, err := config.Parse("printed", []byte(redacting(t).String()), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	for _, settings := range []*config.Config{redacting(t), printed} {
		for _, want := range []struct{ prefix, shown, redact string }{
			{"sess:", "sess:Xk3f...#", "auto"},
			{"open:a:", "open:a:Xk3f...#", "auto"},
			{"open:", "open:" + token, "false"},
			{"mail:", "mail:*#", "true"},
			{"one:", "one:Xk3f*#", "true"},
		} {
			key := want.prefix + token
			if shown := settings.ShowKey(key); !strings.HasPrefix(shown, want.shown) {
				t.Errorf("%s is shown as %s", key, shown)
			}
			explained := strings.Join(strings.Fields(settings.Explain(key)), " ")
			if !strings.Contains(explained, "redact: "+want.redact) || strings.Contains(explained, token) != (want.redact == "false") {
				t.Errorf("%s is explained as %s", key, explained)
			}
		}
	}
	if _, err := config.Parse("test", []byte("rules: [{match: a, redact: some}]"), config.Flags{}); err == nil {
		t.Error("a fourth state is accepted")
	}
}

func TestAnErrorShowsKeysAsTheRulesSay(t *testing.T) {
	settings := redacting(t)
	for text, want := range map[string]string{
		"can't fold: NOPERM no access to the 'sess:" + token + "' key":             "can't fold: NOPERM no access to the '" + settings.ShowKey("sess:"+token) + "' key",
		"no access to the 'heatsink:{7}:layout:mail:o'neil' key":                   "no access to the 'heatsink:{7}:layout:" + settings.ShowKey("mail:o'neil") + "' key",
		"no access to the 'open:" + token + "' key":                                "no access to the 'open:" + token + "' key",
		"ERR unknown command 'eval', with args beginning with: 'mail:ann' 'value'": "ERR unknown command 'eval'",
	} {
		if got := settings.ShowError(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
