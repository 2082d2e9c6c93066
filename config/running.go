package config

import (
	"fmt"
	"reflect"
)

// Then returns the configuration that a process running with c gets by reloading next. Settings that need
// a restart keep c's values, and are listed in ignored.
func (c *Config) Then(next *Config) (applied *Config, ignored []string, err error) {
	applied = new(*next)
	keep(&ignored, "listen", &applied.Listen, c.Listen)
	keep(&ignored, "admin", &applied.Admin, c.Admin)
	keep(&ignored, "socket_mode", &applied.SocketMode, c.SocketMode)
	keep(&ignored, "fleet", &applied.Fleet, c.Fleet)
	keep(&ignored, "tls", &applied.TLS, c.TLS)
	keep(&ignored, "redis", &applied.Redis, c.Redis)
	if c.Buffer.Journal != "" {
		keep(&ignored, "buffer.journal", &applied.Buffer.Journal, c.Buffer.Journal)
		keep(&ignored, "buffer.fsync", &applied.Buffer.FsyncAlways, c.Buffer.FsyncAlways)
	}
	return applied, ignored, applied.check()
}

func keep[T any](ignored *[]string, name string, at *T, current T) {
	if !reflect.DeepEqual(*at, current) {
		*at = current
		*ignored = append(*ignored, name)
	}
}

// clientFootprint is a generous guess at the memory of an idle client.
const clientFootprint = 16 << 10

// Within returns c with its limits lowered to fit the bytes and descriptors that
// the process may have, and says what it has lowered.
func (c *Config) Within(memory, descriptors int) (fitted *Config, lowered []string) {
	fitted = new(*c)
	fit := func(name string, at *int, most int) {
		if *at > most {
			*at = most
			lowered = append(lowered, fmt.Sprintf("%s: %v", name, fitted.settings().find(name)))
		}
	}
	// What is left is for copies in flight, for garbage, and for connections to Redis.
	fit("limits.client_memory", &fitted.Limits.ClientMemory, memory/3)
	fit("cache.size", &fitted.Cache.Size, memory/5)
	fit("limits.clients", &fitted.Limits.Clients, min(memory/5/clientFootprint, descriptors-descriptors/4))
	return fitted, lowered
}
