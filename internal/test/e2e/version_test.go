package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestABuildWithNoVersionIsNamedByItsChecksum(t *testing.T) {
	binary, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("heatsink devel+sha256.%.6x go", sha256.Sum256(binary))
	if got, _, _ := heatsink(t, "version"); !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q…", got, want)
	}
}
