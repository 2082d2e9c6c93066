package e2e

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestDoctorExitsByTheWorstThatItFinds(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "hunter2")
	doctor := "doctor --redis redis://:hunter2@" + redis.Addr
	for _, test := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{doctor, 0, "0 warnings, 0 failures", ""},
		{doctor + " --defer v* --journal none", 0, "1 warning, 0 failures", ""},
		{"doctor --redis redis://:hunter22@" + redis.Addr, 1, "FAIL  credentials", "a check failed"},
		{doctor + " --config " + writeFile(t, "cache: {sise: 1}"), 2, "", "unknown field"},
	} {
		stdout, stderr, status := heatsink(t, strings.Fields(test.args)...)
		if status != test.status || !strings.Contains(stdout, test.stdout) || !strings.Contains(stderr, test.stderr) || strings.Contains(stdout+stderr, "hunter2") {
			t.Errorf("heatsink %s: status %d\n%s%s", test.args, status, stdout, stderr)
		}
	}
}
