//go:build !linux

package sock

import "syscall"

func receive(fd uintptr, into []byte) (int, error) { return syscall.Read(int(fd), into) }

func send(fd uintptr, data []byte) (int, error) { return syscall.Write(int(fd), data) }
