package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// denseDrivers and quietCells must be multiples of cityClients, so that the drivers divide evenly among
// the clients.
const (
	cityClients  = 100
	denseDrivers = 1000
	quietCells   = 100 // of one driver each
	quietOneIn   = 20  // one move in this many is in a quiet cell
)

// city has one dense geo cell, and many quiet ones. Each driver is moved by one client
// only, so that its last position is known.
type city struct {
	denseCell string
	drivers   []driver // those of the dense cell come first
}

type driver struct {
	cell string
	redis.GeoLocation
}

func newCity(prefix string) *city {
	c := &city{denseCell: prefix + "cell:midtown", drivers: make([]driver, denseDrivers+quietCells)}
	for i := range c.drivers {
		d := &c.drivers[i]
		d.cell = c.denseCell
		d.Name = "driver:" + strconv.Itoa(i)
		if i >= denseDrivers {
			d.cell = prefix + "cell:" + strconv.Itoa(i-denseDrivers)
		}
	}
	return c
}

// move puts a driver somewhere in a square of about a kilometre.
func (d *driver) move(ctx context.Context, to redis.Cmdable) *redis.IntCmd {
	d.Longitude = -73.99 + rand.Float64()/100
	d.Latitude = 40.75 + rand.Float64()/100
	return to.GeoAdd(ctx, d.cell, &d.GeoLocation)
}

func (c *city) populate(ctx context.Context, to redis.Cmdable) error {
	_, err := to.Pipelined(ctx, func(pipeline redis.Pipeliner) error {
		for i := range c.drivers {
			c.drivers[i].move(ctx, pipeline)
		}
		return nil
	})
	return err
}

// moveOne moves one of a client's drivers.
func (c *city) moveOne(ctx context.Context, to redis.Cmdable, client int) (added int64, err error) {
	among := c.drivers[:denseDrivers]
	if rand.N(quietOneIn) == 0 {
		among = c.drivers[denseDrivers:]
	}
	return among[client+cityClients*rand.N(len(among)/cityClients)].move(ctx, to).Result()
}

// nearest returns the drivers closest to the middle of the dense cell, in order.
func (c *city) nearest(ctx context.Context, to redis.Cmdable) ([]redis.GeoLocation, error) {
	query := redis.GeoSearchQuery{Longitude: -73.985, Latitude: 40.755, Radius: 200, RadiusUnit: "m", Sort: "ASC", Count: 10}
	return to.GeoSearchLocation(ctx, c.denseCell, &redis.GeoSearchLocationQuery{GeoSearchQuery: query, WithDist: true}).Result()
}

// sameSearch reports whether two searches found the same drivers, allowing those at equal distances to
// swap places. Distances are compared with a tolerance, since miniredis puts each driver 8 mm north of
// where Redis and heatsink do.
func sameSearch(a, b []redis.GeoLocation) bool {
	const tolerance = 0.02 // metres
	tied := func(p, q redis.GeoLocation) bool { return math.Abs(p.Dist-q.Dist) <= tolerance }
	return slices.EqualFunc(a, b, func(p, q redis.GeoLocation) bool {
		// A driver may be missing from b only by losing a tie for its last place.
		return tied(p, q) && (slices.Contains(b, p) || tied(p, b[len(b)-1]))
	})
}

// check finds any driver of the dense cell that isn't where it last moved to.
func (c *city) check(ctx context.Context, to redis.Cmdable) error {
	const tolerance = 1e-5 // degrees; Redis keeps a position to about half of this
	names := make([]string, denseDrivers)
	for i := range names {
		names[i] = c.drivers[i].Name
	}
	positions, err := to.GeoPos(ctx, c.denseCell, names...).Result()
	for i, at := range positions {
		if d := c.drivers[i]; at == nil || math.Abs(at.Longitude-d.Longitude) > tolerance || math.Abs(at.Latitude-d.Latitude) > tolerance {
			return fmt.Errorf("%s isn't where it last moved to", d.Name)
		}
	}
	return err
}
