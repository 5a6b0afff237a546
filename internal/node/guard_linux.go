package node

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// guard is what watches one box and carries its traffic.
type guard struct {
	owner   atomic.Pointer[sandbox] // nil until the box is installed
	watch   *monitor.Watch          // nil unless the node monitors
	gateway *egress.Gateway         // nil without a network; under the owner's change
}

func (n *Node) openSecurity() (err error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	// Each takes two descriptors, and together they may take a quarter.
	if n.egress, err = egress.NewHost(egress.Options{Open: n.cfg.EgressOpen, Resolver: n.cfg.EgressResolver, MaxFlows: int(min(files.Cur/8, 1<<20))}); err != nil {
		return err
	}
	if n.monitoring = "off"; !n.cfg.Monitor || n.runtime == nil {
		return nil
	}
	if userns.Rootless() {
		n.monitoring = "unavailable: it needs root"
		return nil
	}
	n.monitoring = "on"
	if n.watcher, err = StartMonitor(n.runtime.Cgroups()); err != nil {
		n.monitoring = "unavailable: " + err.Error()
		n.log.Warn("eBPF is unavailable, so sandboxes are not monitored", "error", err)
	}
	return nil
}

// StartMonitor loads the eBPF programs for a host with cgroup "v1" or "v2".
func StartMonitor(cgroups string) (*monitor.Monitor, error) {
	return monitor.Start(monitor.Options{FirstID: native.FirstHostID, Stride: native.SlotStride, Slots: native.Slots, CgroupV2: cgroups == "v2"})
}

// checkMonitored refuses a setting that would do nothing.
func (n *Node) checkMonitored(setting string, given bool) error {
	if given && n.watcher == nil {
		return api.Errorf(api.CodeHostUnsupported, "%s needs behaviour monitoring, which on this node is %s", setting, n.monitoring)
	}
	return nil
}

// guardBox adds a guard to holdings that have a box. HadNetwork says that an earlier node gave that a device.
func (n *Node) guardBox(h *holdings, network *api.Network, denied []string, hadNetwork bool) error {
	g := new(guard)
	if h.guard = g; n.watcher != nil && !h.box.GuestSharesLimits() {
		id, err := h.box.(*native.Box).Identity()
		if err != nil {
			return err
		}
		subject := monitor.Subject{Slot: id.Slot, NamespaceDevice: id.NamespaceDevice, NamespaceInode: id.NamespaceInode, Denied: denied}
		if g.watch, err = n.watcher.Watch(subject, func(e monitor.Event) { n.see(g.owner.Load(), e) }); err != nil {
			return err
		}
	}
	if hadNetwork {
		network = cmp.Or(network, new(api.Network))
	}
	return n.connect(*h, network)
}

// connect gives a box a policy, and a device if that needs one. A device that it has already always gets a gateway.
func (n *Node) connect(h holdings, network *api.Network) error {
	var policy api.Network
	if network != nil {
		policy = *network
	}
	if h.guard.gateway != nil {
		h.guard.gateway.SetPolicy(policy)
	} else if network != nil || h.box.HasNetwork() {
		link, err := h.box.OpenNetwork()
		if err != nil {
			return err
		}
		h.guard.gateway = n.egress.Serve(link, policy, func(address, why string) { n.noteDenial(h.guard.owner.Load(), h.guard.watch != nil, address, why) })
	}
	return nil
}

// sync, like close, takes nil.
func (g *guard) sync() {
	if g != nil {
		g.watch.Sync()
	}
}

func (g *guard) close() {
	if g == nil {
		return
	}
	if g.watch.Close(); g.gateway != nil {
		g.gateway.Close()
	}
}

func checkNetwork(network *api.Network) error {
	const leastMBps, mostMBps = 0.01, 1 << 20
	if network == nil {
		return nil
	}
	if network.MBps != 0 && len(network.Allow) == 0 {
		return invalid("network.mbps needs network.allow: with no allow-list there is no network to limit")
	}
	_, err := egress.ParseRules(network.Allow)
	_, errExcept := egress.ParseExceptions(network.Except)
	return firstError(err, errExcept, checkRange("network.mbps", network.MBps, leastMBps, mostMBps))
}

// networkOf returns a copy, or nil for one that allows nothing.
func networkOf(network *api.Network) *api.Network {
	if network == nil || len(network.Allow) == 0 {
		return nil
	}
	return &api.Network{Allow: slices.Clone(network.Allow), Except: slices.Clone(network.Except), MBps: network.MBps}
}

// SetNetwork replaces a sandbox's policy, and cuts the connections that the new one does not allow.
func (n *Node) SetNetwork(ctx context.Context, id string, req api.Network) (*api.Sandbox, error) {
	if err := checkNetwork(&req); err != nil {
		return nil, err
	}
	return repeatableIn(ctx, n, id, "network "+id, req, func(call) (*api.Sandbox, error) {
		return n.alterByID(ctx, id, func(_ context.Context, s *sandbox) error { return n.setNetwork(s, networkOf(&req)) })
	})
}

func (n *Node) setNetwork(s *sandbox, network *api.Network) error {
	was, g := s.record.Load(), s.current.Load()
	st, err := n.store.unpackSettings(was.Settings)
	if err := firstError(s.checkNotLost(), err); err != nil {
		return err
	}
	st.Request.Network = network
	packed, err := n.store.packSettings(st)
	if err == nil && g.box != nil {
		err = n.connect(g.holdings, network)
	}
	if err != nil {
		return err
	}
	if err := n.update(s, func(r *record) {
		r.Settings, r.Sandbox.Network, r.Box.Network = packed, network, g.box != nil && g.box.HasNetwork()
	}); err != nil {
		if g.box != nil {
			_ = n.connect(g.holdings, was.Sandbox.Network) // with a gateway there, it cannot fail
		}
		return err
	}
	n.note(s, api.Event{Type: api.EventNetworkChanged, Network: networkOf(network)})
	return nil
}
