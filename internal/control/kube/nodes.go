package kube

import (
	"context"
	"maps"
	"slices"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const (
	nodeLeasePrefix   = "sandlot-node-"
	addressAnnotation = Group + "/address"
	machineAnnotation = Group + "/machine"
	// Gateways judge a node's health themselves, so its Lease need only show that it is not gone for good.
	renewNodeEvery = 30 * time.Second
	nodeLeaseLife  = 10 * time.Minute
)

type lease struct {
	header
	Spec leaseSpec `json:"spec"`
}

type leaseSpec struct {
	Holder    string         `json:"holderIdentity"`
	Seconds   int            `json:"leaseDurationSeconds"`
	RenewTime meta.MicroTime `json:"renewTime"`
}

func heldBy(holder string, life time.Duration) leaseSpec {
	return leaseSpec{holder, int(life.Seconds()), meta.NowMicro()}
}

// MachineLabel is the node's label that names its Kubernetes Node.
const MachineLabel = "machine"

// Announce keeps up a node's Lease in the background. The Lease outlasts Close, as the node's sandboxes do.
func (c *Cluster) Announce(nodeID, address, machine string) {
	own := lease{header: leases.header(nodeLeasePrefix + nodeID)}
	own.Metadata.Labels = map[string]string{roleLabel: "node"}
	own.Metadata.Annotations = map[string]string{addressAnnotation: address, machineAnnotation: machine}
	c.busy.Go(func() {
		trouble := outage{log: c.log.With("lease", own.Metadata.Name)}
		for pause := time.Duration(0); wait(c.closing, pause); {
			own.Spec, pause = heldBy(nodeID, nodeLeaseLife), renewNodeEvery
			if trouble.note(c.apply(c.closing, leases, own)); trouble.failing {
				pause = retryPause
			}
		}
	})
}

// Nodes is a cluster's membership: every node that has a Lease, however old.
type Nodes struct{ leases *mirror[lease] }

// FollowNodes calls set with the nodes' addresses before it returns, and again whenever they change.
func (c *Cluster) FollowNodes(ctx context.Context, set func(addresses []string) error) (*Nodes, error) {
	m, err := follow[lease](ctx, c, leases, "node")
	if err != nil {
		return nil, err
	}
	all, changed := m.all()
	told := addressesOf(all)
	if err := set(told); err != nil {
		return nil, err
	}
	c.busy.Go(func() {
		for {
			select {
			case <-c.closing.Done():
				return
			case <-changed:
			}
			all, changed = m.all()
			if now := addressesOf(all); !slices.Equal(told, now) {
				if told = now; set(now) != nil {
					c.log.Error("cannot take up the nodes' addresses", "addresses", now)
				}
			}
		}
	})
	return &Nodes{m}, nil
}

// addressesOf passes over a Lease that names no address, so that it cannot hide the others.
func addressesOf(all map[string]lease) (addresses []string) {
	for _, l := range all {
		if address, err := link.ParseAddress(l.Metadata.Annotations[addressAnnotation]); err == nil {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses) // a new node may have the address of one that is gone
}

// Sweep deletes the Lease of each node that has neither renewed it nor answered for the Lease's duration. It is for the
// leader, whose term ends with any outage of the API server, so that only time in which a node could have renewed counts.
func (n *Nodes) Sweep(ctx context.Context, answers func(nodeID string) bool) {
	c, seen := n.leases.cluster, map[string]sighting{}
	for wait(ctx, retryPause) {
		all, _ := n.leases.all()
		maps.DeleteFunc(seen, func(name string, _ sighting) bool { _, exists := all[name]; return !exists })
		for name, l := range all {
			last := seen[name]
			if answers(l.Spec.Holder) {
				last = sighting{}
			}
			if last.hasExpired(l) && c.remove(ctx, leases, name) == nil {
				c.log.Warn("forgot a node", "node", l.Spec.Holder)
			}
			seen[name] = last
		}
	}
}

// sighting times a Lease by our own clock, since its holder's may be off.
type sighting struct {
	version string
	at      time.Time
}

func (s *sighting) hasExpired(l lease) bool {
	if s.version != l.Metadata.ResourceVersion {
		*s = sighting{l.Metadata.ResourceVersion, time.Now()}
	}
	return time.Since(s.at) >= time.Duration(l.Spec.Seconds)*time.Second
}
