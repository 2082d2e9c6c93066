package deploy_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

const module = "github.com/heatsink/heatsink"

func TestThePackageRunsTheDemoOutsideTheCheckout(t *testing.T) {
	redistest.Program(t, "dpkg-deb")
	dist, root := t.TempDir(), t.TempDir()
	t.Setenv("VERSION", "v1.2.3-rc.1")
	run(t, ".", "./release", "-o", dist, "linux/"+runtime.GOARCH)

	deb := "heatsink_1.2.3-rc.1_" + runtime.GOARCH + ".deb"
	wantIn(t, run(t, dist, "sha256sum", "--check", "SHA256SUMS"), deb+": OK")
	wantIn(t, run(t, dist, "dpkg-deb", "--field", deb), "Version: 1.2.3~rc.1\n")
	run(t, dist, "dpkg-deb", "--raw-extract", deb, root)
	run(t, root, "md5sum", "--check", "DEBIAN/md5sums")

	program := filepath.Join(root, "usr/bin/heatsink")
	wantStatic(t, program)
	wantWorking(t, program, "v1.2.3-rc.1")

	conffile := strings.TrimSpace(read(t, root, "DEBIAN/conffiles"))
	wantIn(t, read(t, root, "lib/systemd/system/heatsink.service"), "HEATSINK_CONFIG="+conffile+"\n")
	wantIn(t, parse(t, read(t, root, conffile)).String(), "mode: observe")
	wantIn(t, read(t, root, "DEBIAN/postinst"), "/usr/libexec/heatsink/upgrade ")
	run(t, root, "test", "-x", "usr/libexec/heatsink/upgrade")
	wantIn(t, read(t, root, "usr/share/zsh/vendor-completions/_heatsink"), "#compdef heatsink")
}

// The module comes from a repository made of the working tree, and its dependencies
// from the module cache, so nothing uses the network.
func TestGoInstallGivesAProgramThatRunsTheDemo(t *testing.T) {
	redistest.Program(t, "git")
	repository, bin := t.TempDir(), t.TempDir()
	downloads := filepath.Join(strings.TrimSpace(run(t, ".", "go", "env", "GOMODCACHE")), "cache/download")
	run(t, "..", "go", "mod", "download") // fills the cache, if this test is the first thing run
	for name, value := range map[string]string{
		"GOPRIVATE": module, "GOPROXY": "file://" + downloads, "GOSUMDB": "off",
		"GOBIN": bin, "GOMODCACHE": t.TempDir(),
		"GOFLAGS": "-modcacherw -trimpath -pgo=off", "CGO_ENABLED": "0", // as in scripts/test, to share its build cache

		"GIT_ALLOW_PROTOCOL": "file", "GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_COUNT": "1",
		"GIT_CONFIG_KEY_0": "url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
	} {
		t.Setenv(name, value)
	}
	run(t, repository, "git", "init", "--bare")
	for _, step := range []string{"add --all", "-c user.name=test -c user.email= commit -m test", "tag v1.2.3"} {
		run(t, "..", "git", append([]string{"--git-dir", repository, "--work-tree", "."}, strings.Fields(step)...)...)
	}

	// Its own packages can't come from the build cache, and compile sooner unoptimized.
	run(t, bin, "go", "install", "-gcflags", module+"/...=-N -l", module+"/cmd/heatsink@latest")
	wantWorking(t, filepath.Join(bin, "heatsink"), "v1.2.3")
}

func TestGoModReplacesNothing(t *testing.T) {
	if parsed := run(t, "..", "go", "mod", "edit", "-json"); strings.Contains(parsed, `"Old":`) {
		t.Errorf("go install refuses a module with a replace directive:\n%s", parsed)
	}
}

func wantWorking(t *testing.T, program, version string) {
	t.Helper()
	elsewhere := t.TempDir()
	wantIn(t, run(t, elsewhere, program, "version"), "heatsink "+version+" ")
	wantIn(t, run(t, elsewhere, program, "demo", "--duration", "1s"), "Exact: ")
}

func wantStatic(t *testing.T, program string) {
	t.Helper()
	file, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Errorf("%s is dynamically linked", program)
	}
}

func wantIn(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q is missing from:\n%s", want, text)
	}
}

// run returns the standard output of a program that must succeed.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
