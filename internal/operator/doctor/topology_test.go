package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	saltAuto  = `rules: [{match: "likes:*", salt: auto}]`
	splitAuto = `rules: [{match: "cell:*", split: auto}]`
)

func TestASingleServerMustBeAPrimaryAndCantSpreadAKey(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	examine(t, saltAuto, redis.URL()).finds("warn topology: salt: auto needs a Cluster")
	examine(t, splitAuto, redis.URL()).finds("warn topology: split: auto needs a Cluster")
	replica := redistest.Start(t, "--replicaof", "127.0.0.1", redis.Port())
	examine(t, "", replica.URL()).finds("FAIL topology: redis.url leads to a replica")
}

func TestEveryPrimaryOfAClusterIsExamined(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 3)
	seed := asHeatsink(nodes[0].Addr)
	examine(t, saltAuto, seed).finds("FAIL credentials: " + nodes[0].Addr).mend(nodes[:2]...)
	examine(t, saltAuto, seed).finds("FAIL credentials: " + nodes[2].Addr).mend(nodes[2])
	examine(t, saltAuto, seed).finds().says("a Cluster of 3 primaries, with every slot covered")
	examine(t, splitAuto, seed).finds("FAIL rights: +multi +exec").mend(nodes...)
	examine(t, splitAuto, seed).finds(`FAIL rights: to split, "heatsink" needs +type`).mend(nodes...)
	examine(t, splitAuto, seed).finds()

	do(t, nodes[0], "ACL SETUSER heatsink -cluster|slots")
	examine(t, "", seed).finds("FAIL topology: refuses CLUSTER SLOTS").mend(nodes[0])
	do(t, nodes[1], "ACL SETUSER heatsink -hset")
	examine(t, saltAuto, seed).finds("FAIL rights: " + nodes[1].Addr + `: to defer and salt, "heatsink" needs +hset`).mend(nodes[1])

	do(t, nodes[1], "ACL SETUSER heatsink -cluster|nodes")
	examine(t, saltAuto, seed).finds("warn rights: needs +cluster|nodes").mend(nodes[1])

	nodes[2].Kill()
	examine(t, saltAuto, seed).finds("FAIL reach: "+nodes[2].Addr).says("cluster-announce-ip", "checked on 2 of 3 primaries")
}

func TestAClusterNeedsEverySlot(t *testing.T) {
	t.Parallel()
	node := redistest.StartCluster(t, 1)[0]
	do(t, node, "CLUSTER DELSLOTSRANGE 0 9")
	redistest.Eventually(t, "the Cluster to go down", func() bool { return strings.Contains(node.Do("CLUSTER", "INFO"), "cluster_state:fail") })
	// The probe's own slot is still served.
	examine(t, "", node.URL()).finds("FAIL topology: no primary has 10 of the 16384 slots", "FAIL topology: the Cluster is down")
	do(t, node, "CLUSTER FLUSHSLOTS")
	examine(t, "", node.URL()).finds("FAIL topology: knows of no slots")
}

func TestSentinels(t *testing.T) {
	t.Parallel()
	redis, other, nobody := redistest.Start(t), redistest.Start(t), redistest.FreeAddr(t)
	sentinel, astray := redis.StartSentinel("main", secret), other.StartSentinel("main", secret)
	password := "password_file: " + writeFile(t, secret)
	through := func(settings string, addrs ...string) outcome {
		t.Helper()
		return examine(t, fmt.Sprintf(`redis: {sentinel: {%s, addresses: ["%s"]}}`, settings, strings.Join(addrs, `", "`)), "redis://"+nobody)
	}
	good := "master: main, " + password

	through(good, sentinel.Addr).finds().says(`"main" is at `+redis.Addr, "10 ok")
	through(good, nobody, sentinel.Addr).finds("warn reach: " + nobody)
	through(good, nobody).finds("FAIL reach: " + nobody).says("correct redis.sentinel.addresses")
	through(good, sentinel.Addr, astray.Addr).finds("warn topology: it takes " + other.Addr + " for the primary")
	through("master: main", sentinel.Addr).finds("FAIL credentials: heatsink has none")
	through("master: main", redis.Addr).finds("FAIL topology: it isn't a Sentinel")
	through("master: mane, "+password, sentinel.Addr).finds(`FAIL topology: no primary named "mane"`)
	examine(t, "", "redis://:"+secret+"@"+sentinel.Addr).finds("FAIL topology: redis.url leads to a Sentinel")

	operator, asUser := redistest.Dial(t, sentinel.Addr), good+", username: heatsink"
	operator.Want("AUTH "+secret, redistest.OK)
	for _, step := range []struct{ rights, finding string }{
		{"off", "FAIL credentials: refuses the password"},
		{"-sentinel", "FAIL topology: may not ask it"},
		{"resetchannels", "warn topology: may not listen"},
	} {
		operator.Want("ACL SETUSER heatsink "+step.rights, redistest.OK)
		for _, command := range through(asUser, sentinel.Addr).finds(step.finding).advice() {
			operator.Want(strings.TrimSpace(command), redistest.OK)
		}
		through(asUser, sentinel.Addr).finds()
	}

	redis.Kill()
	through(good, sentinel.Addr).finds("FAIL reach: " + redis.Addr).says("Sentinel announces this address")
}
