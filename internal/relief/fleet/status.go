package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/show"
)

// Status is a fleet as its keys show it.
type Status struct {
	Members   []Member
	Overrides []Override
	Now       int64 // as an Override's times are
	HotKeys   []HotKey
}

// Status reads the fleet's members, overrides and hot keys.
func (b Board) Status(ctx context.Context, threshold int) (s Status, err error) {
	list, now, err := b.readAllCopies(ctx)
	if err != nil {
		return s, err
	}
	s.Overrides = inForce(list, now)
	s.Now = now
	entries, err := b.client().ZRangeArgs(ctx, redis.ZRangeArgs{Key: b.key(maxCopies-1, "members"), Start: now / 1000, Stop: "+inf", ByScore: true}).Result()
	if err != nil {
		return s, fmt.Errorf("reading the fleet's members: %w", err)
	}
	for _, entry := range entries {
		m, err := decode[Member](entry)
		if err != nil {
			return s, err
		}
		m.ID = printable(m.ID)
		m.Host = printable(m.Host)
		m.Version = printable(m.Version)
		m.Rules = printable(m.Rules)
		for i := range m.Refused {
			m.Refused[i] = printable(show.Mask(m.Refused[i]))
		}
		s.Members = append(s.Members, m)
	}
	text, err := b.client().Get(ctx, b.key(0, "bulletin")).Result()
	if errors.Is(err, redis.Nil) {
		return s, nil
	} else if err != nil {
		return s, fmt.Errorf("reading the bulletin: %w", err)
	}
	found, err := decode[hotKeySummary](text)
	found.redact(b.settings)
	s.HotKeys = found.hot(threshold)
	return s, err
}
