//go:build unix

package link

import (
	"errors"
	"net"
	"syscall"
)

// isQuiet reports whether an idle connection is open, and the other end has neither said anything nor hung up.
func isQuiet(c net.Conn) (quiet bool) {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		var one [1]byte
		_, err := syscall.Read(int(fd), one[:])
		quiet = errors.Is(err, syscall.EAGAIN)
		return true
	}) == nil && quiet
}
