package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
)

// sentinelGrace is how long after the first Sentinel the others may answer.
const sentinelGrace = 200 * time.Millisecond

// sentinels know which server is the primary.
type sentinels struct {
	master  string
	clients map[string]*redis.SentinelClient // by address
}

// sentinelAnswer is what one Sentinel says. That of the highest epoch is the newest.
type sentinelAnswer struct {
	primary string
	epoch   int
	err     error
}

func (r *Redis) useSentinels(settings config.Sentinel) {
	r.sentinels = &sentinels{master: settings.Master, clients: map[string]*redis.SentinelClient{}}
	for _, addr := range settings.Addresses {
		if r.sentinels.clients[addr] != nil {
			continue
		}
		options := r.clientOptions(&Shard{network: "tcp", Addr: addr}, 0)
		options.CredentialsProviderContext = func(context.Context) (username, password string, err error) {
			password, err = readPassword("redis.sentinel.password_file", settings.PasswordFile)
			return settings.Username, password, err
		}
		client := redis.NewSentinelClient(options)
		r.sentinels.clients[addr] = client
		r.goroutines.Go(func() { r.listenTo(client) })
	}
}

// listenTo refreshes at each failover, and whenever news of one may have been missed.
func (r *Redis) listenTo(sentinel *redis.SentinelClient) {
	defer sentinel.Close()
	news := sentinel.Subscribe(r.ctx, "+switch-master", "+promoted-slave")
	context.AfterFunc(r.ctx, func() { _ = news.Close() })
	for event := range news.ChannelWithSubscriptions() {
		if message, ok := event.(*redis.Message); !ok || strings.Contains(message.Payload, r.sentinels.master) {
			r.refreshSoon()
		}
	}
}

func (r *Redis) refreshFromSentinels() error {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeout)
	defer cancel()
	sentinelAnswers := make(chan sentinelAnswer, len(r.sentinels.clients))
	for addr := range r.sentinels.clients {
		r.goroutines.Go(func() { sentinelAnswers <- r.sentinels.ask(ctx, addr) })
	}
	newest := newestOf(sentinelAnswers)
	if newest.err != nil {
		return newest.err
	}
	r.topologyMu.Lock()
	defer r.topologyMu.Unlock()
	if previous := r.Shards()[0].Addr; r.Err() == nil && previous != newest.primary {
		r.log.Info("Sentinel names a new primary", "was", previous, "is", newest.primary)
	}
	r.publish(&layout{shards: []*Shard{r.shardAt("tcp", newest.primary)}})
	return nil
}

func newestOf(sentinelAnswers chan sentinelAnswer) (newest sentinelAnswer) {
	var enough <-chan time.Time
	for range cap(sentinelAnswers) {
		select {
		case <-enough:
			return newest
		case next := <-sentinelAnswers:
			if enough == nil || next.err == nil && next.epoch > newest.epoch {
				newest = next
			}
			if enough == nil && next.err == nil {
				enough = time.After(sentinelGrace)
			}
		}
	}
	return newest
}

func (s *sentinels) ask(ctx context.Context, addr string) sentinelAnswer {
	state, err := s.clients[addr].Master(ctx, s.master).Result()
	var primary []string
	if err == nil { // in the middle of a failover, only this gives the new address
		primary, err = s.clients[addr].GetMasterAddrByName(ctx, s.master).Result()
	}
	if err == nil && len(primary) != 2 {
		err = errors.New("it gave no address")
	}
	if err != nil {
		return sentinelAnswer{err: fmt.Errorf("asking the Sentinel at %s for %q: %w", addr, s.master, explainEOF(err))}
	}
	epoch, _ := strconv.Atoi(state["config-epoch"]) // 0 loses to any other
	return sentinelAnswer{primary: net.JoinHostPort(primary[0], primary[1]), epoch: epoch}
}
