package upstream

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func openAt(t *testing.T, url string) *Redis {
	t.Helper()
	settings, err := config.Parse("test", nil, config.Flags{Redis: []string{url}})
	if err != nil {
		t.Fatal(err)
	}
	r, err := Open(settings.Redis, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func addUser(t *testing.T, server *redistest.Server, name, rights string) Identity {
	t.Helper()
	redistest.Dial(t, server.Addr).Want("ACL SETUSER "+name+" on >pw "+rights, redistest.OK)
	return Identity{Credentials: Credentials{Username: name, Password: "pw", Given: true}}
}

func parsed(text string) resp.Command { return resp.Parse(resp.Frame(strings.Fields(text)...)) }

func wantVerdict(t *testing.T, r *Redis, identity Identity, text string, want Verdict) (refusal string) {
	t.Helper()
	got, words := r.DryRun(identity, slot.None, parsed(text))
	if got != want {
		t.Errorf("%.40s: verdict %d with %q, want %d", text, got, words, want)
	}
	return string(words)
}

func TestADryRunGivesRedissOwnRefusalAndRunsNothing(t *testing.T) {
	t.Parallel()
	for name, rights := range map[string]string{"queued": "+multi", "by ACL DRYRUN": "-multi"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			app := addUser(t, server, "app", "~mine %R~theirs +set +get +watch +publish +blpop +flushdb "+rights)
			r, direct := openAt(t, server.URL()), redistest.Dial(t, server.Addr)
			direct.Want("AUTH app pw", redistest.OK)
			for _, text := range []string{"SPOP mine", "SET theirs 1", "WATCH other", "FLUSHALL", "PUBLISH news x", "CONFIG SET appendonly no", "EVAL x 0"} {
				direct.Want(text, wantVerdict(t, r, app, text, Refused))
			}
			for _, text := range []string{"SET mine 1", "WATCH mine", "GET theirs", "BLPOP mine 0", "FLUSHDB"} {
				wantVerdict(t, r, app, text, Allowed)
			}
			if ran := server.Calls("set") + server.Calls("flushdb") + server.Calls("blpop"); ran > 0 {
				t.Errorf("%d commands ran", ran)
			}
		})
	}
}

func TestNoCommandEndsADryRunsTransaction(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--rename-command", "DISCARD", "ABANDON")
	r := openAt(t, server.URL())
	for _, text := range []string{"EXEC", "EXEC now", "ABANDON", "RESET", "QUIT", "MULTI", "WATCH k", "SAVE", "POST /", "SET k " + strings.Repeat("v", 2<<20)} {
		r.DryRun(Identity{}, slot.None, parsed(text))
		r.DryRun(Identity{}, slot.None, parsed(text), parsed("SET k 1"))
		wantVerdict(t, r, Identity{}, "SET k 1", Allowed)
	}
	if clients := server.Do("CLIENT", "LIST"); len(server.Keys()) > 0 || !strings.Contains(clients, " multi=0 ") {
		t.Errorf("Redis holds %q, and its clients are %s", server.Keys(), clients)
	}
}

func TestALostDryRunConnectionRunsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := openAt(t, server.URL())
	var asking sync.WaitGroup
	for range 4 {
		asking.Go(func() {
			for range 300 {
				r.DryRun(Identity{}, slot.None, parsed("INCR k"))
			}
		})
	}
	for range 30 {
		server.Do("CLIENT", "KILL", "TYPE", "normal")
	}
	asking.Wait()
	redistest.Eventually(t, "a verdict", func() bool {
		verdict, _ := r.DryRun(Identity{}, slot.None, parsed("INCR k"))
		return verdict == Allowed
	})
	if ran := server.Calls("incr"); ran > 0 {
		t.Errorf("%d commands ran", ran)
	}
}

func TestADryRunThatRedisRefusesIsNotRepeatedUntilRightsChange(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	addUser(t, server, "heatsink", "+ping +cluster|slots")
	app, r := addUser(t, server, "app", "~* +set"), openAt(t, "redis://heatsink:pw@"+server.Addr)
	for range 20 {
		wantVerdict(t, r, app, "SET k 1", Undecided)
	}
	if refusals := server.Info("errorstat_NOPERM"); refusals != "count=2" {
		t.Errorf("refusals: %s, want one of MULTI and one of ACL DRYRUN", refusals)
	}
	addUser(t, server, "app", "+multi")
	r.Everything.Bump()
	wantVerdict(t, r, app, "SET k 1", Allowed)
}

func TestADryRunOnAClusterAsksTheKeysOwner(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	app := addUser(t, cluster[0], "app", "~* +@all")
	addUser(t, cluster[1], "app", "~* +@all -set")
	r := openAt(t, cluster[0].URL())
	for i := range 20 {
		key, want := fmt.Sprint("k", i), Allowed
		if cluster.Home(key) == cluster[1] {
			want = Refused
		}
		if got, words := r.DryRun(app, slot.Of([]byte(key)), parsed("GET "+key), parsed("SET "+key+" 1")); got != want {
			t.Errorf("%s: verdict %d with %q, want %d", key, got, words, want)
		}
	}
}
