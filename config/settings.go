package config

import (
	"slices"
	"strings"
	"time"
)

// setting is a field of the file, bound to where its value is kept. Reading,
// printing and explaining all work from the same lists of settings.
type setting struct {
	name  string // with its section: "cache.size"
	value value
}

type settings []setting

func (s settings) find(name string) value {
	for _, candidate := range s {
		if candidate.name == name {
			return candidate.value
		}
	}
	return nil
}

func (s settings) names() (names []string) {
	for _, setting := range s {
		names = append(names, setting.name)
	}
	return names
}

// within returns the fields and sections that come straight after prefix.
func (s settings) within(prefix string) (names []string) {
	for _, setting := range s {
		if rest, ok := strings.CutPrefix(setting.name, prefix); ok {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

const (
	million  = 1_000_000
	day      = 24 * time.Hour
	maxWidth = 256
	maxAcks  = 100
	maxPace  = time.Second
	minLease = 10 * time.Millisecond
)

func (c *Config) settings() settings {
	return settings{
		{"listen", address(&c.Listen, false)},
		{"admin", address(&c.Admin, true)},
		{"mode", mode(&c.observe)},
		{"fleet", fleetName(&c.Fleet)},
		{"socket_mode", fileMode(&c.SocketMode)},
		{"tls.cert_file", text(&c.TLS.CertFile)},
		{"tls.key_file", text(&c.TLS.KeyFile)},
		{"tls.client_ca_file", text(&c.TLS.CAFile)},
		{"redis.url", urls{&c.Redis.URLs}},
		{"redis.auth", choice(&c.Redis.Auth, "password", "aws-iam")},
		{"redis.username", text(&c.Redis.Username)},
		{"redis.password_file", text(&c.Redis.PasswordFile)},
		{"redis.timeout", duration(&c.Redis.Timeout, time.Millisecond)},
		{"redis.key_prefix", keyPrefix(&c.Redis.KeyPrefix)},
		{"redis.aws.service", choice(&c.Redis.AWS.Service, "elasticache", "elasticache-serverless", "memorydb")},
		{"redis.aws.cache_name", awsName(&c.Redis.AWS.CacheName, "the cache's name alone, without the rest of its endpoint or ARN")},
		{"redis.aws.region", awsName(&c.Redis.AWS.Region, "a region such as us-east-1")},
		{"redis.tls.ca_file", text(&c.Redis.TLS.CAFile)},
		{"redis.tls.cert_file", text(&c.Redis.TLS.CertFile)},
		{"redis.tls.key_file", text(&c.Redis.TLS.KeyFile)},
		{"redis.tls.server_name", text(&c.Redis.ServerName)},
		{"redis.sentinel.master", text(&c.Redis.Sentinel.Master)},
		{"redis.sentinel.addresses", addresses{&c.Redis.Sentinel.Addresses}},
		{"redis.sentinel.username", text(&c.Redis.Sentinel.Username)},
		{"redis.sentinel.password_file", text(&c.Redis.Sentinel.PasswordFile)},
		{"hotkey.threshold", count(&c.Hotkey.Threshold, 1000*million)},
		{"hotkey.bandwidth", size(&c.Hotkey.Bandwidth)},
		{"hotkey.cooldown", duration(&c.Hotkey.Cooldown, time.Millisecond)},
		{"hotkey.max_keys", count(&c.Hotkey.MaxKeys, million)},
		{"cache.size", size(&c.Cache.Size)},
		{"cache.max_age", duration(&c.Cache.MaxAge, time.Millisecond)},
		{"pacing.shard_cpu", percentOrOff(&c.Pacing.ShardCPU)},
		{"pacing.max_wait", durationUpTo(&c.Pacing.MaxWait, time.Millisecond, maxPace)},
		{"buffer.interval", duration(&c.Buffer.Interval, time.Millisecond)},
		{"buffer.journal", journal(&c.Buffer.Journal)},
		{"buffer.fsync", either(&c.Buffer.FsyncAlways, "interval", "always")},
		{"salt.rate_per_part", count(&c.Salt.RatePerPart, 1000*million)},
		{"salt.max_width", count(&c.Salt.MaxWidth, maxWidth)},
		{"salt.fold_interval", duration(&c.Salt.FoldInterval, time.Millisecond)},
		{"salt.cooldown", duration(&c.Salt.Cooldown, time.Millisecond)},
		{"scripts.declared_keys_only", boolean(&c.Scripts.DeclaredKeysOnly)},
		{"limits.clients", count(&c.Limits.Clients, million)},
		{"limits.client_memory", size(&c.Limits.ClientMemory)},
	}
}

func (p *Policy) settings() settings {
	return settings{
		{"mode", mode(&p.Observe)},
		{"threshold", count(&p.Threshold, 1000*million)},
		{"pin", boolean(&p.Pin)},
		{"reads", choice(&p.Reads, "shared", "cached", "direct")},
		{"max_stale", duration(&p.MaxStale, 0)},
		{"increments", choice(&p.Increments, "merged", "deferred", "direct")},
		{"writes", either(&p.WritesDirect, "merged", "direct")},
		{"scripts", choice(&p.Scripts, "known", "shared", "direct")},
		{"pace", pace(&p.Pace)},
		{"lease", lease(&p.Lease)},
		{"acks", acks(&p.Acks)},
		{"salt", width(&p.Salt)},
		{"split", width(&p.Split)},
		{"read_from", either(&p.FromReplicas, "primary", "replicas")},
		{"limit.rate", count(&p.Limit.Rate, 1000*million)},
		{"limit.per", either(&p.Limit.PerFleet, "sidecar", "fleet")},
		{"redact", redaction(&p.redact)},
	}
}
