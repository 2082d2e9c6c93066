package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	sessionID     = "Xk3fQ9zLp0Vb7Rt2mYw8HcJd5NgA1uEo"
	sessionKey    = "sess:" + sessionID
	maskedSession = "sess:Xk3f...#"
	bulletinKey   = "heatsink:{2464}:fleet:web:bulletin"
)

func wantNoSessionID(t *testing.T, where, text string) {
	t.Helper()
	if strings.Contains(text, sessionID[4:12]) || !strings.Contains(text, "sess:Xk3f") {
		t.Errorf("%s should show only the beginning of the ID:\n%s", where, text)
	}
}

func TestAHotSessionsIDShowsNowhere(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	sidecar := serve(t, redis.URL(), "--fleet", "web")
	conn := redistest.Dial(t, sidecar.addr)
	for _, path := range []string{"/metrics", "/api/v1/hotkeys", "/api/v1/findings", "/api/v1/overview"} {
		var body string
		redistest.Eventually(t, path+" to name the key", func() bool {
			for range 200 {
				conn.Do("GET", sessionKey)
			}
			body = sidecar.get(path)
			return strings.Contains(body, "sess:") && strings.Contains(redis.Do("GET", bulletinKey), "sess:")
		})
		wantNoSessionID(t, path, body)
	}
	wantNoSessionID(t, "the bulletin", redis.Do("GET", bulletinKey))
}

func TestNoCommandPrintsASessionsID(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	settings := writeFile(t, fmt.Sprintf("redis: {url: %q}\nrules: [{match: %q, salt: auto, limit: {rate: 9}}]", redis.URL(), sessionKey))
	for _, args := range [][]string{
		{"analyze", writeFile(t, strings.Repeat(sessionKey+"\n", 500))},
		{"config", "explain", sessionKey, "--config", settings},
		{"doctor", "--config", settings},
		{"unsalt", sessionKey, "--config", settings},
		{"fleet", "set", sessionKey, "pin=true", "--for", "1m", "--fleet", "web", "--config", settings},
	} {
		stdout, stderr, _ := heatsink(t, args...)
		wantNoSessionID(t, args[0], stdout+stderr)
	}
	if stored := redis.Keys(); len(stored) > 0 {
		t.Errorf("the override was stored: %q", stored)
	}
	if _, stderr, status := heatsink(t, "fleet", "set", sessionKey, "pin=true", "redact=false", "--for", "1m", "--fleet", "web", "--config", settings); status != 0 {
		t.Error(stderr)
	}
}

func TestASecretThatAnotherSidecarWroteIsntShown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	listed := func(key, name string) string {
		return fmt.Sprintf(`{"hash":"%d","db":0,"name":%q,"mean":9000,"by":"AAAAAAAA","confirmed":true}`, keyhash.Of(0, []byte(key)), name)
	}
	long := sessionKey + strings.Repeat(":", 73) + sessionID
	redis.Do("SET", bulletinKey, `{"format":1,"sidecars":2,"counted_at":1790000000000,"keys":[`+strings.Join([]string{
		listed(sessionKey, sessionKey), listed(long, long[:128]+"...#0123456789abcdef"), listed("open:"+sessionID[12:], "open:"+sessionID[12:]),
	}, ",")+"]}")
	redis.Do("SET", "heatsink:{2464}:fleet:web:overrides", fmt.Sprintf(`{"format":1,"list":[{"glob":%q,"fields":["pin=true"],"set_at":1,"until":4000000000000000}]}`,
		base64.StdEncoding.EncodeToString([]byte(sessionKey))))
	redis.Do("ZADD", "heatsink:{49727}:fleet:web:members", "4000000000000", `{"format":1,"id":"AAAAAAAA","refused":["`+sessionKey+` pin=true: no"]}`)
	settings := writeFile(t, "fleet: web\nrules: [{match: 'open:*', redact: false}]")

	status, _, _ := heatsink(t, "fleet", "status", "--redis", redis.URL(), "--config", settings)
	wantNoSessionID(t, "fleet status", status)
	if !strings.Contains(status, "open:"+sessionID[12:]) {
		t.Errorf("redact: false isn't heeded:\n%s", status)
	}
	sidecar := serve(t, redis.URL(), "--config", settings)
	redistest.Eventually(t, "the fleet's keys and override to show", func() bool { return strings.Count(sidecar.get("/api/v1/overview"), maskedSession) >= 3 })
	wantNoSessionID(t, "the overview", sidecar.get("/api/v1/overview"))
	redistest.Eventually(t, "the bulletin to be masked", func() bool { return strings.Contains(redis.Do("GET", bulletinKey), maskedSession) })
	wantNoSessionID(t, "the bulletin", redis.Do("GET", bulletinKey))
}
