package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

var variable = regexp.MustCompile(`\$\{([^}]*)\}`)

// expand replaces each ${NAME} in a setting's text with that variable of the environment.
func expand(text string) (string, error) {
	var expanded strings.Builder
	end := 0
	for _, found := range variable.FindAllStringSubmatchIndex(text, -1) {
		name := text[found[2]:found[3]]
		if strings.ContainsAny(name, ":-") {
			return "", errors.New("a variable can't have a default here: write ${NAME} alone")
		}
		value, isSet := os.LookupEnv(name)
		if !isSet {
			return "", fmt.Errorf("the variable %q isn't set", name)
		}
		// A user or a password in a URL may have any character.
		if strings.Contains(text[:found[0]], "://") && strings.Contains(text[found[1]:], "@") {
			value = url.User(value).String()
		}
		expanded.WriteString(text[end:found[0]] + value)
		end = found[1]
	}
	return expanded.String() + text[end:], nil
}
