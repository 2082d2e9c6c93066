package config

import (
	"net/url"
	"strings"
	"testing"
)

func TestSettingsTakeVariablesAndRulesDoNot(t *testing.T) {
	const password = "p@ss/w:rd#1 ?%"
	t.Setenv("PW", password)
	t.Setenv("HOST", "cache:6379")
	c := parse(t, "redis:\n  url: valkeys://me:${PW}@${HOST}\nrules: [{match: 'cart${PW}', pin: true}]", Flags{})
	u, err := url.Parse(c.Redis.URLs[0])
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := u.User.Password(); got != password || u.Host != "cache:6379" || u.Scheme != "rediss" {
		t.Errorf("got %v", c.Redis.URLs)
	}
	if !c.PolicyFor([]byte("cart${PW}")).Pin {
		t.Error("a rule's glob was expanded")
	}
}

func TestAMistakeWithAVariableIsNamedWithoutItsValue(t *testing.T) {
	t.Setenv("PW", "hunter2")
	for text, want := range map[string]string{
		"fleet: ${NO_SUCH_VARIABLE}":               `line 1: fleet: the variable "NO_SUCH_VARIABLE" isn't set`,
		"fleet: ${PW:-web}":                        "can't have a default",
		"mode: ${PW}":                              `expected active or observe, not the value of "${PW}"`,
		"redis: {username: ${PW}}":                 "needs quotes",
		"redis: {url: 'redis://h?password=${PW}'}": "has a ? or # part",
	} {
		if _, err := Parse("f.yaml", []byte(text), Flags{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
	if _, err := Parse("f.yaml", nil, Flags{Redis: []string{"redis://:a@h"}, Password: "b"}); err == nil || !strings.Contains(err.Error(), "keep one") {
		t.Errorf("two passwords: %v", err)
	}
}
