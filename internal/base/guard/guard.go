// Package guard keeps a bug that one connection or one key meets from ending the whole process.
package guard

import (
	"errors"
	"log/slog"
	"runtime/debug"
)

// ErrPanic stands for a panic that has been logged.
var ErrPanic = errors.New("heatsink met a bug, which is in its log")

// Run returns what work does, or ErrPanic.
func Run(log *slog.Logger, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("contained a panic; please report this", "panic", cause, "stack", string(debug.Stack()))
			err = ErrPanic
		}
	}()
	return work()
}
