package analyze

import (
	"context"
	"os"
	"strings"
	"testing"
)

// impatient is a terminal whose user presses Ctrl-C at the first sight of progress.
type impatient struct {
	strings.Builder
	interrupt func()
}

func (i *impatient) WriteString(text string) (int, error) {
	i.interrupt()
	return i.Builder.WriteString(text)
}

func TestAnInterruptReportsWhileThePipeIsSilent(t *testing.T) {
	for _, text := range []string{traffic(2, 0, "a:1 GET k"), "too\nfew-to-tell\n"} {
		in, out, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = in.Close(), out.Close() })
		_, _ = out.WriteString(text)
		ctx, cancel := context.WithCancel(t.Context())
		terminal := &impatient{interrupt: cancel}
		r, err := ReadFile(ctx, in, Options{Shards: 1}, terminal)
		if err != nil || r.Capture.Commands != 2 || !r.Capture.Interrupted {
			t.Errorf("%+v, %v", r, err)
		}
		if shown := terminal.String(); !strings.Contains(shown, " MB") || !strings.HasSuffix(shown, "\r\x1b[K") {
			t.Errorf("showed %q", shown)
		}
	}
}
