package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

func changedBytes() []byte {
	data := make([]byte, 10<<20)
	rand.Read(data)
	return data
}

func measureSnapshots(ctx context.Context, r *rig, result *Result) error {
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	var empty bytes.Buffer
	archive := tar.NewWriter(&empty)
	err := errors.Join(archive.WriteHeader(&tar.Header{Name: "empty", Mode: 0o644}), archive.Close())
	if err == nil {
		_, err = r.node.ImportImage(ctx, "empty", &empty)
	}
	if err != nil {
		return err
	}
	small, errSmall := r.sampleSnapshots(ctx, "empty")
	large, errLarge := r.sampleSnapshots(ctx, r.image)
	branches := new(Result)
	if err := errors.Join(errSmall, errLarge, r.measureBranches(ctx, branches), r.measurePauses(ctx, branches)); err != nil {
		return err
	}
	result.note("%d samples each, and %d of the forks. A snapshot is timed until it is synced to disk.", r.PeerSamples, r.forkRounds())

	commits, err := r.sampleCommits(ctx, result)
	p50, p99 := large.figures("snapshot of 10 MiB", "Docker", commits)
	result.add(p50.timesAsFast(5, "Docker"), p99, figure("the same on an empty image, p50", small.percentile(50), milliseconds))
	result.add(branches.Figures...)
	return err
}

// sampleSnapshots rewrites a file before each snapshot of one sandbox.
func (r *rig) sampleSnapshots(ctx context.Context, image string) (latencies, error) {
	sandbox, err := r.node.Create(ctx, api.CreateRequest{Image: image})
	if err != nil {
		return nil, err
	}
	samples, err := sample(ctx, r.PeerSamples, func(ctx context.Context) (time.Duration, error) {
		data := changedBytes()
		if err := r.node.WriteFile(ctx, sandbox.ID, "/changed", bytes.NewReader(data), api.FileOptions{}); err != nil {
			return 0, err
		}
		began := time.Now()
		snap, err := r.node.CreateSnapshot(ctx, sandbox.ID, api.SnapshotRequest{})
		if err == nil && snap.CopiedBytes < int64(len(data)) {
			err = fmt.Errorf("a snapshot copied only %d bytes", snap.CopiedBytes)
		}
		if err != nil {
			return 0, err
		}
		return time.Since(began), r.node.DeleteSnapshot(ctx, snap.ID)
	})
	return samples, errors.Join(err, r.node.Destroy(ctx, sandbox.ID))
}

func (r *rig) sampleCommits(ctx context.Context, result *Result) (latencies, error) {
	docker, err := r.startDocker(ctx, result)
	if err != nil || docker == nil {
		return nil, err
	}
	container, err := docker.StartIdle(ctx)
	if err != nil {
		return nil, err
	}
	result.note("Docker: `docker commit` of a container with the same change, which includes its client's start.")
	return sample(ctx, r.PeerSamples, func(ctx context.Context) (time.Duration, error) {
		file := filepath.Join(r.dir, "changed")
		if err := errors.Join(os.WriteFile(file, changedBytes(), 0o600), docker.CopyIn(ctx, container, file)); err != nil {
			return 0, err
		}
		return operation(func(ctx context.Context) error { return docker.Commit(ctx, container) }).timed(ctx)
	})
}

func (r *rig) forkRounds() int { return max(1, r.PeerSamples/10) }

// atRest times op on a node that has nothing left to clear away, and a full pool.
func (r *rig) atRest(op operation) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		if err := errors.Join(r.node.AwaitReclaimed(ctx), r.node.AwaitFullPool(ctx)); err != nil {
			return 0, err
		}
		return op.timed(ctx)
	}
}

func (r *rig) measureBranches(ctx context.Context, result *Result) error {
	id, err := r.launch(ctx)
	if err == nil {
		err = r.node.WriteFile(ctx, id, "/changed", bytes.NewReader(changedBytes()), api.FileOptions{})
	}
	if err != nil {
		return err
	}
	fork := r.atRest(func(ctx context.Context) error {
		batch, err := r.node.Fork(ctx, id, api.ForkRequest{Count: r.Forks, Job: "forks"})
		if err != nil {
			return err
		}
		l, err := forEach(ctx, r.Concurrency[0], batch.Sandboxes, func(ctx context.Context, child *api.Sandbox) error { return r.exec(ctx, child.ID, trueByArgv) })
		return errors.Join(err, l.firstError)
	})
	forks, err := sample(ctx, r.forkRounds(), func(ctx context.Context) (time.Duration, error) {
		took, err := fork(ctx)
		_, errDestroy := r.node.DestroyMatching(ctx, api.Selector{Job: "forks"})
		return took, errors.Join(err, errDestroy)
	})
	if err != nil {
		return err
	}
	snap, err := r.node.CreateSnapshot(ctx, id, api.SnapshotRequest{})
	if err != nil {
		return err
	}
	resets, errReset := sample(ctx, r.PeerSamples, r.atRest(func(ctx context.Context) error {
		_, err := r.node.Reset(ctx, id, api.ResetRequest{Snapshot: snap.ID})
		return err
	}))
	replacements, errReplace := sample(ctx, r.PeerSamples, r.atRest(func(ctx context.Context) error {
		if err := r.node.Destroy(ctx, id); err != nil {
			return err
		}
		sandbox, err := r.node.Create(ctx, api.CreateRequest{Snapshot: snap.ID})
		if err == nil {
			id = sandbox.ID
		}
		return err
	}))
	const replacing = "destroy and create"
	p50, p99 := resets.figures("reset", replacing, replacements)
	result.add(figure(fmt.Sprintf("%d forks, each having answered, p50", r.Forks), forks.percentile(50)/1000, seconds).atMost(1.2), p50.timesAsFast(1, replacing), p99)
	return errors.Join(errReset, errReplace, r.node.DeleteSnapshot(ctx, snap.ID))
}

// measurePauses stops a sandbox with one busy process and one that sleeps.
func (r *rig) measurePauses(ctx context.Context, result *Result) error {
	id, err := r.launch(ctx)
	if err == nil {
		_, err = r.node.StartProcess(ctx, id, api.ProcessRequest{Command: "sleep 3600 & while :; do :; done"})
	}
	if err != nil {
		return err
	}
	var thaws latencies
	freezes, err := sample(ctx, r.PeerSamples, func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		_, err := r.node.Pause(ctx, id, api.PauseRequest{})
		frozen := time.Now()
		_, errResume := r.node.Resume(ctx, id)
		thaws = append(thaws, time.Since(frozen))
		return frozen.Sub(began), errors.Join(err, errResume, duration.Sleep(ctx, 5*time.Millisecond))
	})
	if err != nil {
		return err
	}
	result.add(figure("freeze, p50", freezes.percentile(50), milliseconds).atMost(5), figure("thaw, p50", thaws[1:].percentile(50), milliseconds).atMost(5))
	return r.node.Destroy(ctx, id)
}
