package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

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
