package guest

import (
	"slices"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// suspend stops, or lets go on, the guest's own writes to the disk and the commands' clock.
func (g *guest) suspend(on bool) *wire.Descriptors {
	g.suspending.Lock()
	defer g.suspending.Unlock()
	if on && !g.suspended {
		g.disk.Lock()
	} else if !on && g.suspended {
		g.disk.Unlock()
	}
	g.suspended = on
	g.clock.setRunning(!on)
	if !on {
		return new(wire.Descriptors)
	}
	return g.watches.instances()
}

// branch makes a restored guest that of a sandbox other than the one that was dumped.
func (g *guest) branch(old *sandbox, req *wire.Branch) error {
	box := *old
	if err := box.configure(&req.Start); err != nil {
		return err
	}
	g.commands.rekey(req.Salt)
	g.setDeadline(req.Deadline)
	g.sandbox.Store(&box)
	return nil
}

// rekey parts the commands from the calls that began them, whose results come from the source.
func (t *commandTable) rekey(salt string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commands = slices.DeleteFunc(t.commands, func(cmd *command) bool {
		if cmd.log == nil {
			cmd.key = ""
			return isClosed(cmd.finished)
		}
		key := []byte(cmd.key)
		for i := range min(len(key), len(salt)) {
			key[i] ^= salt[i]
		}
		cmd.key = string(key)
		return false
	})
}
