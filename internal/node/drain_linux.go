package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

// drainingFile is there while the node is to be emptied. It outlasts a reboot, as that is what many drains are for.
func (n *Node) drainingFile() string { return filepath.Join(n.cfg.DataDir, "draining-1") }

func (n *Node) isDraining() bool {
	_, err := os.Stat(n.drainingFile())
	return err == nil
}

func (n *Node) setDraining(_ context.Context, on bool) (_ *struct{}, err error) {
	if on == n.isDraining() {
		return nil, nil
	}
	if on {
		err = os.WriteFile(n.drainingFile(), nil, 0o600)
	} else if err = os.Remove(n.drainingFile()); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return nil, typeStoreError(firstError(err, durable.Sync(n.cfg.DataDir)))
}

// DrainNode takes only the node's own ID. It is its gateways that empty it.
func (n *Node) DrainNode(ctx context.Context, nodeID string, req api.DrainRequest) (*api.Drain, error) {
	if nodeID != n.data.nodeID {
		return nil, invalid("there is no node %.64q here: this is node %s", nodeID, n.data.nodeID)
	}
	if _, err := n.setDraining(ctx, !req.Cancel); err != nil {
		return nil, err
	}
	drain := &api.Drain{Draining: !req.Cancel, Sandboxes: len(n.all()), Snapshots: len(n.snapshots.Records())}
	if req.Cancel {
		return drain, nil
	}
	for _, r := range n.residents() {
		if why := cmp.Or(r.Stays, r.Failure); why != nil {
			drain.Staying = append(drain.Staying, api.SandboxFailure{SandboxID: r.ID, Error: why})
		}
	}
	slices.SortFunc(drain.Staying, func(a, b api.SandboxFailure) int { return cmp.Compare(a.SandboxID, b.SandboxID) })
	drain.Staying = drain.Staying[:min(len(drain.Staying), api.MaxStaying)]
	return drain, nil
}

// hasCRIU is a guess that costs nothing. A dump or a restore finds out whether it works.
func (n *Node) hasCRIU() bool {
	_, err := exec.LookPath(cmp.Or(n.cfg.CRIUPath, "criu"))
	return err == nil && n.runtime != nil
}
