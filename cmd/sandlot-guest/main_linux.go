// Every sandbox pays for the runtime's start-up work, so all that the guest can do without is off.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0

// Sandlot-guest is PID 1 of every sandbox, the relay of lazy layers, and the sudo of E2B templates whose image has none.
package main

import (
	"os"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest"
	"github.com/sandlot-rl/sandlot/internal/image/lazy/relay"
)

// A process has its first thread's name, and only init is sure to run on that thread.
func init() {
	_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(unsafe.StringData("sandlot-guest\x00"))), 0, 0, 0) // it is only a label
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		os.Stderr.WriteString(path.Base(os.Args[0]) + ": " + err.Error() + "\n")
		os.Exit(1)
	}
}

func run(args []string) error {
	// A setuid copy must be nothing else, whatever name its caller gives it.
	if os.Geteuid() != os.Getuid() || path.Base(os.Args[0]) == "sudo" {
		return guest.Sudo(args)
	}
	if len(args) == 2 && args[0] == relay.Command {
		return relay.Run(args[1])
	}
	return guest.Run(args)
}
