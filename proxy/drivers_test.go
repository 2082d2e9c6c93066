package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// eachDeployment runs test with every key hot, on a server and on a Cluster.
func eachDeployment(t *testing.T, test func(t *testing.T, h *heatsink, shards redistest.Cluster)) {
	t.Parallel()
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		server, h := standalone(t, allHot)
		test(t, h, redistest.Cluster{server})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		shards := redistest.StartCluster(t, 3)
		test(t, startHeatsink(t, shards[0].URL(), allHot), shards)
	})
}

func run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, redistest.Program(t, program), args...)
	process.Stdin = strings.NewReader(input)
	output, err := process.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", process, err, output)
	}
	return string(output)
}

func TestDriversInOtherLanguages(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		const python = "/usr/bin/python3" // Debian's, whatever else is on the path
		if exec.Command(python, "-c", "import redis").Run() != nil {
			redistest.Missing(t, "python3-redis")
		}
		if exec.Command("npm", "ls", "--prefix", "testdata/drivers").Run() != nil {
			redistest.Missing(t, "the npm package in proxy/testdata/drivers")
		}
		mode := map[bool]string{false: "standalone", true: "cluster"}[len(shards) > 1]
		for script, program := range map[string]string{"node-redis.js": "node", "ioredis.js": "node", "bullmq.js": "node", "redis_py.py": python} {
			t.Run(script, func(t *testing.T) {
				h.dial().Want("FLUSHALL", redistest.OK)
				if output := run(t, "", program, "testdata/drivers/"+script, h.Addr, mode); !strings.HasSuffix(output, "passed\n") {
					t.Error(output)
				}
			})
		}
	})
}

func TestRedisOwnTools(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		_, port, _ := strings.Cut(h.Addr, ":")
		var input strings.Builder
		for i := range 2000 {
			fmt.Fprintf(&input, "SET k%d %d\r\nINCR total\r\n", i, i)
		}
		for _, step := range []struct{ input, args, want string }{
			{input.String(), "--pipe", "errors: 0, replies: 4000"},
			{"MULTI\nINCR total\nEXEC\nDBSIZE\n", "", "OK\nQUEUED\n2001\n2001\n"},
			{"", "--scan --pattern k1999", "k1999\n"},
			{"", "-c -3 MGET k1 k2 k3", "1\n2\n3\n"},
			{"", "--bigkeys", "Sampled 2001 keys"},
		} {
			if output := run(t, step.input, "redis-cli", strings.Fields("-p "+port+" "+step.args)...); !strings.Contains(output, step.want) {
				t.Errorf("redis-cli %s gave %q, want %q in it", step.args, output, step.want)
			}
		}
		output := run(t, "", "redis-benchmark", "-p", port, "-n", "200", "-c", "5", "-r", "100", "--csv")
		if strings.Contains(strings.ToLower(output), "error") || !strings.Contains(output, "MSET") {
			t.Errorf("redis-benchmark gave\n%s", output)
		}
		if len(shards) == 1 {
			shards[0].Do("CONFIG", "SET", "repl-diskless-sync-delay", "0")
			if output := run(t, "", "redis-cli", "-p", port, "--rdb", t.TempDir()+"/dump"); !strings.Contains(output, "Transfer finished with success") {
				t.Errorf("redis-cli --rdb gave %q", output)
			}
		}
	})
}

func TestGoRedis(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		useGoRedis(t, redis.NewClient(&redis.Options{Addr: h.Addr}))
		if len(shards) > 1 {
			useGoRedis(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{h.Addr}}))
		}
	})
}

func useGoRedis(t *testing.T, client redis.UniversalClient) {
	defer client.Close()
	ctx := t.Context()
	check := func(cmd redis.Cmder, want string) {
		t.Helper()
		if got := cmd.String(); !strings.HasSuffix(got, want) {
			t.Errorf("%T: got %s, want %s", client, got, want)
		}
	}
	check(client.FlushAll(ctx), "OK")
	check(client.MSet(ctx, "a", 1, "b", 2), "OK")
	check(redis.NewScript("return redis.call('incr', KEYS[1])").Run(ctx, client, []string{"b"}), ": 3")
	for _, want := range []error{redis.TxFailedErr, nil} {
		err := client.Watch(ctx, func(tx *redis.Tx) error {
			if want != nil {
				client.Incr(ctx, "a")
			}
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.IncrBy(ctx, "a", 10).Err() })
			return err
		}, "a")
		if !errors.Is(err, want) {
			t.Errorf("%T: the transaction gave %v, want %v", client, err, want)
		}
	}
	check(client.MGet(ctx, "a", "b"), "[12 3]")
	check(client.DBSize(ctx), ": 2")
	check(client.RPush(ctx, "queue", "job"), ": 1")
	check(client.BLPop(ctx, 0, "queue"), "[queue job]")
	if info, err := client.ClientInfo(ctx).Result(); err != nil || info.Resp != 3 {
		t.Errorf("%T: CLIENT INFO gave %+v, %v", client, info, err)
	}

	subscriber := client.SSubscribe(ctx, "news")
	defer subscriber.Close()
	if _, err := subscriber.Receive(ctx); err != nil {
		t.Fatal(err)
	}
	check(client.SPublish(ctx, "news", "hello"), ": 1")
	if message, err := subscriber.ReceiveMessage(ctx); err != nil || message.Payload != "hello" {
		t.Errorf("%T: received %v, %v", client, message, err)
	}
	if err := subscriber.SUnsubscribe(ctx); err != nil {
		t.Error(err)
	}
	_, _ = subscriber.Receive(ctx)
}

func TestRueidisKeepsItsOwnCacheFresh(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{h.Addr}})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		for _, key := range []string{"a", "b", "c"} {
			for _, value := range []string{"one", "two", "three"} {
				shards.Home(key).Do("SET", key, value)
				redistest.Eventually(t, "the value to be cached", func() bool {
					result := client.DoCache(t.Context(), client.B().Get().Key(key).Cache(), time.Hour)
					got, _ := result.ToString()
					return got == value && result.IsCacheHit()
				})
			}
		}
	})
}
