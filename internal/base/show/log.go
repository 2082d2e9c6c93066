package show

import (
	"context"
	"log/slog"
)

// Errors returns a logger that passes each "error" and "because" through clean. Redis's
// errors quote keys, and whoever logs one can't know that it does.
func Errors(log *slog.Logger, clean func(text string) string) *slog.Logger {
	return slog.New(errorCleaner{log.Handler(), clean})
}

type errorCleaner struct {
	slog.Handler
	clean func(string) string
}

func (h errorCleaner) Handle(ctx context.Context, record slog.Record) error {
	cleaned := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	for attr := range record.Attrs {
		if attr.Key == "error" || attr.Key == "because" {
			attr.Value = slog.StringValue(h.clean(attr.Value.String()))
		}
		cleaned.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, cleaned)
}

func (h errorCleaner) WithAttrs(attrs []slog.Attr) slog.Handler {
	return errorCleaner{h.Handler.WithAttrs(attrs), h.clean}
}

func (h errorCleaner) WithGroup(name string) slog.Handler {
	return errorCleaner{h.Handler.WithGroup(name), h.clean}
}
