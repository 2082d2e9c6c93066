package salt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

// Unsalter makes salted counters plain keys again. Sidecars may be running.
type Unsalter struct {
	Redis    *upstream.Redis
	Settings *config.Config
	Log      *slog.Logger
	DryRun   bool
	// Report is told of each counter that had parts, or had left some behind.
	Report func(Unsalted)
}

// Unsalted is what was found of one counter.
type Unsalted struct {
	DB             int
	Key            string
	Parts, Orphans int
}

// Key unsalts a key in every database. A hold keeps sidecars from salting it
// again for salt.cooldown.
func (u Unsalter) Key(ctx context.Context, key string) error {
	return u.eachDatabase(ctx, func(db int) error { return u.unsalt(ctx, db, key, nil, u.Settings.Salt.Cooldown) })
}

// All unsalts every key, and leaves no layout, hold or part, and no deferred key's
// record that doesn't expire. It goes on past a key that fails.
func (u Unsalter) All(ctx context.Context) error {
	return u.eachDatabase(ctx, func(db int) error {
		partsOf := map[string][]string{}
		var records []string
		err := u.Redis.Scan(ctx, db, u.Redis.Names.Glob("*"), func(name string) error {
			tag, rest := u.Redis.Names.Cut(name)
			switch kind, rest, _ := strings.Cut(rest, ":"); kind {
			case "record":
				records = append(records, name)
			case "layout":
				partsOf[rest] = slices.Clip(partsOf[rest])
			case "part":
				id, key, _ := strings.Cut(rest, ":")
				partsOf[key] = append(partsOf[key], tag+":"+id)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("scanning for heatsink's keys: %w", err)
		}
		failures := []error{u.expireRecords(ctx, db, records)}
		for _, key := range slices.Sorted(maps.Keys(partsOf)) {
			failures = append(failures, u.unsalt(ctx, db, key, slices.Compact(slices.Sorted(slices.Values(partsOf[key]))), 0))
		}
		return errors.Join(failures...)
	})
}

// expireRecords gives an expiry to those that have none. It can't delete them, since a
// sidecar may be running, or may yet replay its journal.
func (u Unsalter) expireRecords(ctx context.Context, db int, records []string) error {
	if u.DryRun {
		return nil
	}
	const noExpiry = -1
	server := u.Redis.Control(db)
	for _, name := range records {
		left, err := server.PTTL(ctx, name).Result()
		if err == nil && left == noExpiry {
			err = server.PExpire(ctx, name, counter.RecordLife).Err()
		}
		if err != nil {
			return fmt.Errorf("giving an expiry to a deferred key's record in database %d: %w", db, err)
		}
	}
	return nil
}

func (u Unsalter) counters() *counter.Store {
	return counter.NewStore(counter.Options{Redis: u.Redis, Log: u.Log, ShowKey: u.Settings.ShowKey})
}

func (u Unsalter) eachDatabase(ctx context.Context, visit func(db int) error) error {
	databases, err := u.Redis.Databases(ctx)
	for _, db := range databases {
		err = errors.Join(err, visit(db))
	}
	return err
}

// unsalt retires a key's layout, and removes those of sources that it doesn't list.
func (u Unsalter) unsalt(ctx context.Context, db int, key string, sources []string, hold time.Duration) error {
	l := newLayout(u.counters().NewState(db, key, counter.NewClocks(nil), 0))
	err := l.look(ctx)
	orphans := slices.DeleteFunc(sources, l.lists)
	found := Unsalted{DB: db, Key: key, Parts: len(l.listed()), Orphans: len(orphans)}
	if err == nil && !u.DryRun {
		err = l.retire(ctx, hold)
		if err == nil {
			err = l.removeOrphans(ctx, orphans)
		}
	}
	if err != nil {
		return fmt.Errorf("unsalting %s in database %d: %w", u.Settings.ShowKey(key), db, err)
	}
	if found.Parts+found.Orphans > 0 {
		u.Report(found)
	}
	return nil
}

func (l *layout) lists(source string) bool {
	_, ok := l.records.Records[source]
	return ok
}

// removeOrphans closes each part before it checks the layout, because a sidecar
// may be about to list one that it has just created.
func (l *layout) removeOrphans(ctx context.Context, sources []string) error {
	for _, source := range sources {
		if err := l.closePart(ctx, l.partKey(source)); err != nil {
			return err
		}
	}
	if err := l.look(ctx); err != nil {
		return err
	}
	var keys []string
	for _, source := range slices.DeleteFunc(sources, l.lists) {
		keys = append(keys, l.partKey(source))
	}
	return l.deleteKeys(ctx, keys)
}
