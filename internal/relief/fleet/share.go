package fleet

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/relief/limit"
)

// demandsPerSecond bounds the whole fleet's reports on one limit.
const demandsPerSecond = 40

var (
	//go:embed demand.lua
	demandLua    string
	demandScript = redis.NewScript(demandLua)
)

// share is what one sidecar knows of a limit that the fleet has in common.
type share struct {
	unreported int64
	reportedAt mono.Time
	others     float64 // their commands a second, or negative if that isn't known
}

// shareOut gives each cap a part of its rate, in proportion to this sidecar's part of the demand.
func (e *Exchange) shareOut(ctx context.Context, elapsed time.Duration) (err error) {
	sidecars := float64(e.sidecars())
	now := mono.Now()
	shares := map[*limit.Cap]*share{}
	period := time.Second * time.Duration(1+(e.sidecars()-1)/demandsPerSecond)
	for _, c := range e.Caps() {
		s := e.shares[c]
		if s == nil {
			s = &share{reportedAt: now.Add(-elapsed), others: -1}
		}
		count := c.Demand()
		shares[c] = s
		s.unreported += count
		if since := now.Sub(s.reportedAt); since >= period-pollEvery/2 {
			if s.unreported > 0 {
				hash := xxhash.Sum64String(c.Glob)
				total, failure := demandScript.Run(ctx, e.client(), []string{e.key(int(hash%maxCopies), fmt.Sprintf("demand:%x", hash))}, s.unreported, period.Milliseconds()).Int64()
				if failure != nil {
					err = fmt.Errorf("sharing a limit: %w", failure)
				} else if total >= 0 {
					s.others = max(float64(total)-float64(s.unreported)/since.Seconds(), 0)
				}
			} else {
				s.others = -1
			}
			s.unreported = 0
			s.reportedAt = now
		}
		rate := float64(c.Rate)
		own := float64(count) / elapsed.Seconds()
		switch {
		case s.others < 0:
			c.Allow(rate / sidecars)
		case own+s.others > rate:
			c.Allow(rate * max(own, 1) / (own + s.others))
		default: // with its part of what is spare
			c.Allow(own + (rate-own-s.others)/sidecars)
		}
	}
	e.shares = shares
	return err
}
