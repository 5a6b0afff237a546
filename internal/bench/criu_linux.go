package bench

import (
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
)

// pythonOf50MiB is the host's Python, so that CRIU alone gets the same program.
var pythonOf50MiB = []string{"/usr/bin/python3", "-c", "import os, time; held = os.urandom(50 << 20); print(flush=True); os.close(1); time.sleep(3600)"}

func measureCRIU(ctx context.Context, r *rig, result *Result) error {
	criu, err := peer.CRIUProgram()
	if err != nil {
		result.note("Not measured: %v.", err)
		return nil
	}
	if err := r.startNode(ctx, r.PoolSize); err != nil {
		return err
	}
	var restores, bareDumps, bareRestores latencies
	dumps, err := sample(ctx, max(1, r.PeerSamples/2), func(ctx context.Context) (time.Duration, error) {
		dump, restore, err := r.dumpAndRestore(ctx)
		if restores = append(restores, restore); err != nil || r.NoPeers {
			return dump, err
		}
		bareDump, bareRestore, err := peer.DumpAndRestore(ctx, criu, r.dir, pythonOf50MiB)
		bareDumps, bareRestores = append(bareDumps, bareDump), append(bareRestores, bareRestore)
		return dump, err
	})
	if err != nil {
		return err
	}
	result.note("%d samples each, in turn with CRIU alone, on the host image. Each is a new sandbox's first snapshot, timed until it is synced.", len(dumps))
	result.note("CRIU alone has a process with no namespaces, cgroups or mounts, and syncs nothing.")
	median := func(name string, ours, theirs latencies) Figure {
		p50, _ := ours.figures(name, "CRIU", theirs[min(1, len(theirs)):])
		return p50.timesAsFast(0.5, "CRIU")
	}
	result.add(median("memory snapshot", dumps, bareDumps), median("restore", restores[1:], bareRestores))
	return nil
}

func (r *rig) dumpAndRestore(ctx context.Context) (dump, restore time.Duration, err error) {
	const job = "criu"
	defer func() {
		_, errDestroy := r.node.DestroyMatching(ctx, api.Selector{Job: job})
		err = errors.Join(err, errDestroy, r.node.AwaitReclaimed(ctx))
	}()
	source, err := r.node.Create(ctx, api.CreateRequest{Job: job})
	if err != nil {
		return 0, 0, err
	}
	// The shell returns at the program's first line.
	start := append([]string{"sh", "-c", `("$@" &) | read -r line`, "sh"}, pythonOf50MiB...)
	if err := r.exec(ctx, source.ID, api.ExecRequest{Argv: start}); err != nil {
		return 0, 0, err
	}
	var snap *api.Snapshot
	if dump, err = r.atRest(func(ctx context.Context) (err error) {
		snap, err = r.node.CreateSnapshot(ctx, source.ID, api.SnapshotRequest{Memory: true})
		return err
	})(ctx); err != nil {
		return 0, 0, err
	}
	if snap.MemoryBytes < 50<<20 {
		return 0, 0, errors.New("the snapshot lacks the program's memory")
	}
	restore, err = r.atRest(func(ctx context.Context) error {
		_, err := r.node.Create(ctx, api.CreateRequest{Snapshot: snap.ID, Job: job})
		return err
	})(ctx)
	return dump, restore, errors.Join(err, r.node.DeleteSnapshot(ctx, snap.ID))
}
