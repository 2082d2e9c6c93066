package findings

// Secrets leave a sample's name before anything studies it, so no finding can show one.

import (
	"strings"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/show"
)

// noteLongKey keeps what redacting will need of a key that is too long to keep. settings may be nil.
func (s *sample) noteLongKey(key []byte, settings *config.Config) {
	if len(key) <= maxName {
		return
	}
	s.beginning = string(key[:min(len(key), maxName+show.Lookahead)])
	if settings != nil {
		s.redaction = settings.RedactionOf(key)
	}
}

func (s *sample) isCut() bool { return s.beginning != "" }

// isRedacted reports whether a rule hides all of the name, which is then a glob and a hash.
func (s *sample) isRedacted() bool { return s.redaction.Glob != "" }

// studied returns the name without the hash that ends a cut one.
func (s *sample) studied() string {
	if s.isCut() {
		return s.name[:strings.LastIndexByte(s.name, '#')]
	}
	return s.name
}

// redactor makes samples' names fit to show.
type redactor struct {
	redactions func(key []byte) config.Redaction
	masked     map[string]string // by name: at most one for each sample
}

func newRedactor(settings *config.Config) redactor {
	return redactor{settings.RedactionOf, map[string]string{}}
}

func (r redactor) redact(s *sample) {
	s.real = s.name
	if s.redaction == (config.Redaction{}) {
		s.redaction = r.redactions([]byte(s.name))
	}
	switch {
	case s.isRedacted():
		s.name = show.Key(s.real, s.redaction.Glob)
		s.glob = s.redaction.Glob
	case s.isCut():
		head := s.beginning[:maxName]
		if !s.redaction.Off {
			head = r.maskOnce(s.beginning)
		}
		s.name = head + "#" + show.Hash(s.real)
		s.glob = show.Glob(head) + "*"
	case !s.redaction.Off:
		s.name = r.maskOnce(s.real)
	}
}

func (r redactor) maskOnce(name string) string {
	masked, known := r.masked[name]
	if !known {
		masked = show.MaskFirst(name, maxName)
		r.masked[name] = masked
	}
	return masked
}
