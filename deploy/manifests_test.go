package deploy_test

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/heatsink/heatsink/config"
)

func TestThePodAgreesWithItsConfiguration(t *testing.T) {
	type (
		port struct {
			Number int `yaml:"containerPort"`
		}
		mount struct {
			Path string `yaml:"mountPath"`
		}
		container struct {
			Ports  []port
			Mounts []mount `yaml:"volumeMounts"`
		}
		podSpec struct {
			GraceSeconds int         `yaml:"terminationGracePeriodSeconds"`
			Sidecars     []container `yaml:"initContainers"`
		}
		deployment struct {
			Spec struct{ Template struct{ Spec podSpec } }
		}
		configMap struct{ Data map[string]string }
	)
	settings := parse(t, decode[configMap](t, "kubernetes/configmap.yaml").Data["heatsink.yaml"])
	pod := decode[deployment](t, "kubernetes/deployment.yaml").Spec.Template.Spec
	sidecar := pod.Sidecars[0]

	wantIn(t, settings.String(), "mode: observe")
	if host, _, _ := net.SplitHostPort(settings.Listen); !net.ParseIP(host).IsLoopback() {
		t.Errorf("other pods can reach Redis through %s", settings.Listen)
	}
	if probed := ":" + strconv.Itoa(sidecar.Ports[0].Number); settings.Admin != probed {
		t.Errorf("the kubelet probes %s, but the admin port is %s", probed, settings.Admin)
	}
	if !slices.Contains(sidecar.Mounts, mount{settings.Buffer.Journal}) {
		t.Errorf("the journal, %q, is on none of the volumes %q", settings.Buffer.Journal, sidecar.Mounts)
	}
	if grace, drain := time.Duration(pod.GraceSeconds)*time.Second, 5*settings.Redis.Timeout; grace <= drain {
		t.Errorf("a grace period of %v doesn't cover a drain of %v", grace, drain)
	}
}

func TestComposeAgreesWithItsConfigurationAndPublishesOnlyOnLoopback(t *testing.T) {
	compose := decode[struct {
		Services map[string]struct{ Ports, Volumes []string }
		Configs  map[string]struct{ Content string }
	}](t, "compose.yaml")
	settings := parse(t, compose.Configs["heatsink"].Content)

	if volumes := compose.Services["heatsink"].Volumes; !slices.Contains(volumes, "journal:"+settings.Buffer.Journal) {
		t.Errorf("the journal, %q, is on none of the volumes %q", settings.Buffer.Journal, volumes)
	}
	for name, service := range compose.Services {
		for _, port := range service.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s publishes %s to the network", name, port)
			}
		}
	}
}

func decode[T any](t *testing.T, path string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(read(t, path)), &value); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return value
}

func parse(t *testing.T, text string) *config.Config {
	t.Helper()
	settings, err := config.Parse("heatsink.yaml", []byte(text), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	return settings
}
