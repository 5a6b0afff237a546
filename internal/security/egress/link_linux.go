package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// OpenLink gives the network namespace of a pidfd its device, unless it has one. That stays there, whatever becomes of
// the link. With ownStack the sandbox has taken the device's address for a TCP/IP of its own, and the kernel's gets another.
func OpenLink(process int, ownStack bool) (link Link, err error) {
	address := sandboxAddress
	if ownStack {
		address = address.Next()
	}
	done := make(chan error)
	var enter func()
	enter = func() {
		runtime.LockOSThread()
		// A rootless node cannot come back, and Go would keep the main thread in the sandbox's network for good.
		if unix.Gettid() == unix.Getpid() {
			left := make(chan struct{})
			go func() { defer close(left); enter() }()
			<-left
			runtime.UnlockOSThread()
			return
		}
		home, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			defer home.Close()
			err = unix.Setns(process, unix.CLONE_NEWNET)
		}
		if err == nil {
			if link.Device, err = openDevice(address); err == nil {
				link.Listener, err = listenInside(address)
			}
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil { // else the thread ends here
				runtime.UnlockOSThread()
			}
		}
		done <- err
	}
	go enter()
	if err := <-done; err != nil {
		link.Device.Close() // a nil one only complains
		return link, fmt.Errorf("give the sandbox a network: %w", err)
	}
	return link, nil
}

// OpenDevice adds the device to this thread's network namespace, for a sandbox that must find it at its start. It outlasts the file.
func OpenDevice() (*os.File, error) { return openDevice(sandboxAddress) }

// openDevice runs in the sandbox's network namespace.
func openDevice(address netip.Addr) (_ *os.File, err error) {
	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, api.Errorf(api.CodeHostUnsupported, "a network needs /dev/net/tun (see `sandlot doctor`): %w", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(socket)
	request, _ := unix.NewIfreq(DeviceName) // the name fits
	set := func(fd int, what uint) {
		if err == nil {
			err = unix.IoctlIfreq(fd, what, request)
		}
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	set(tun, unix.TUNSETIFF)
	if err == nil {
		err = unix.IoctlSetInt(tun, unix.TUNSETPERSIST, 1)
	}
	request.SetUint32(mtu)
	set(socket, unix.SIOCSIFMTU)
	_ = request.SetInet4Addr(address.AsSlice()) // it is IPv4
	set(socket, unix.SIOCSIFADDR)
	_ = request.SetInet4Addr(net.CIDRMask(29, 32))
	set(socket, unix.SIOCSIFNETMASK)
	request.SetUint16(unix.IFF_UP | unix.IFF_RUNNING | unix.IFF_NOARP)
	set(socket, unix.SIOCSIFFLAGS)
	if err == nil {
		err = addDefaultRoute(socket)
	}
	if err != nil {
		unix.Close(tun)
		return nil, err
	}
	return os.NewFile(uintptr(tun), DeviceName), nil
}

func addDefaultRoute(socket int) error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	via := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: netip.MustParseAddr(NameServer).As4()} // gVisor takes no route without one
	route := struct {                                                                               // the kernel's rtentry
		_                          uint64
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [30]byte
		device                     *byte
		_                          [24]byte
	}{destination: anywhere, gateway: via, mask: anywhere, flags: unix.RTF_UP | unix.RTF_GATEWAY, device: unsafe.StringData(DeviceName + "\x00")}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 && errno != unix.EEXIST {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}

// listenInside takes the highest free port, far from those that programs choose or are given.
func listenInside(address netip.Addr) (listener *net.TCPListener, err error) {
	err = unix.EADDRINUSE
	for port := 1<<16 - 1; port > 61000 && errors.Is(err, unix.EADDRINUSE); port-- {
		config := net.ListenConfig{KeepAlive: -1}
		config.SetMultipathTCP(false)
		var l net.Listener
		if l, err = config.Listen(context.Background(), "tcp4", address.String()+":"+strconv.Itoa(port)); err == nil {
			listener = l.(*net.TCPListener)
		}
	}
	return listener, err
}

// OutsideConnections lists the inner and outer ends of the TCP connections that pass the device.
func OutsideConnections(pid int) (ends [][2]netip.AddrPort) {
	parse := func(text string) netip.AddrPort {
		address, port, _ := strings.Cut(text, ":")
		word, _ := strconv.ParseUint(address[max(0, len(address)-8):], 16, 32) // the IPv4 part of a mapped one
		number, _ := strconv.ParseUint(port, 16, 16)
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, uint32(word)))), uint16(number))
	}
	for _, table := range [...]string{"tcp", "tcp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table)) // then they end when they next send
		for line := range strings.Lines(string(text)) {
			const connecting = "02"
			if fields := strings.Fields(line); len(fields) > 3 && fields[3] != connecting {
				if inner, outer := parse(fields[1]), parse(fields[2]); inner.Addr() == sandboxAddress && outer.Port() != 0 && outer.Addr() != inner.Addr() {
					ends = append(ends, [2]netip.AddrPort{inner, outer})
				}
			}
		}
	}
	return ends
}
