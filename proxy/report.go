package proxy

import "github.com/heatsink/heatsink/internal/report"

// Stats returns a snapshot of the proxy's counts.
func (p *Proxy) Stats() report.Stats {
	stats := p.relief.Stats()
	stats.Ready = p.draining.Err() == nil
	stats.Clients = p.clients.Len()
	stats.ClientMemory = int(p.redis.Memory.Used())
	stats.Unauthenticated = p.unauthenticated.Load()
	stats.WrongPasswords = p.wrongPasswords.Load()
	stats.ConnectionFailures = p.redis.ConnectionFailures()
	for limit := range p.dropped {
		stats.Dropped[limit] = p.dropped[limit].Load()
	}
	for route := range p.counts {
		stats.Commands[route] += p.counts[route].Load()
	}
	return stats
}

// PingQuiet asks after the shards that have given no reply lately, and waits a moment. Stats then says how they are.
func (p *Proxy) PingQuiet() {
	if p.draining.Err() == nil {
		p.redis.PingQuiet()
	}
}

// HotKeys returns keys, the most pressing first, with what is being done about each.
func (p *Proxy) HotKeys(query report.KeyQuery) []report.TrackedKey { return p.relief.HotKeys(query) }

// Incidents returns up to n of the last day's largest surges, newest first.
func (p *Proxy) Incidents(n int) []report.Incident { return p.relief.Incidents(n) }

// Findings says why a shard is hot, and what to do. loads is what has lately reached each.
func (p *Proxy) Findings(loads []report.ShardLoad) []report.Finding { return p.relief.Findings(loads) }
