package sock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so the scheduler needn't hear of these calls. If it did, it
// would wake its monitor thread after every pause, and hand our processor to another
// thread in the middle of a slow write. recv and send also skip the file layer.

func receive(fd uintptr, into []byte) (int, error) { return transfer(unix.SYS_RECVFROM, fd, into, 0) }

func send(fd uintptr, data []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, data, unix.MSG_NOSIGNAL)
}

func transfer(trap, fd uintptr, data []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
