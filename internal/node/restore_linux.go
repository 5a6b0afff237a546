package node

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// Restore returns a sandbox that is here. Only a gateway can tell that another node is lost.
func (n *Node) Restore(ctx context.Context, id string, _ api.RestoreRequest) (*api.Sandbox, error) {
	s, err := n.find(id)
	if err != nil || !service.MayRestore(ctx, s.record.Load().Sandbox.Labels) {
		return nil, api.Errorf(api.CodeSandboxNotFound, "there is no sandbox %.64q on this node: only a gateway restores those of another", id)
	}
	return s.view(), s.checkNotLost()
}

func (index *backupIndex) whereabouts() link.Whereabouts {
	return link.Whereabouts{SandboxID: index.Record.Sandbox.ID, Term: index.Record.Term, Node: index.From}
}

func (n *Node) findIndex(ctx context.Context, id string) (*backupIndex, error) {
	if !n.backups.shelf.Accepts() {
		return nil, api.Errorf(api.CodeHostUnsupported, "restoring a sandbox needs nodes with a --tier-repository")
	}
	var digest string
	var err error
	if sandboxIDPattern().MatchString(id) {
		digest, err = n.backups.shelf.Resolve(ctx, backupTagPrefix+id)
	}
	if digest == "" {
		return nil, firstError(err, link.ErrNoBackup(id))
	}
	return n.readIndex(ctx, id, digest)
}

// readIndex believes only what the cluster has signed, as root obeys all that follows from it.
func (n *Node) readIndex(ctx context.Context, id, digest string) (*backupIndex, error) {
	stream, err := n.backups.shelf.OpenStream(ctx, digest)
	if err != nil {
		return nil, err
	}
	signed, err := io.ReadAll(io.LimitReader(stream, maxIndexBytes))
	if err != nil {
		return nil, err
	}
	index := new(backupIndex)
	data, genuine := n.link.Load().Identity.Verify(backupPurpose, signed)
	if !genuine || json.Unmarshal(data, index) != nil || index.Record.Sandbox.ID != id || len(index.Parcels) == 0 {
		return nil, api.Errorf(api.CodeTierDamaged, "what the tier repository has of sandbox %s was altered, or was made under another SANDLOT_API_KEY", id)
	}
	return index, index.check()
}

func (n *Node) describeBackup(ctx context.Context, id string) (*link.Backup, error) {
	index, err := n.findIndex(ctx, id)
	if err != nil {
		return nil, err
	}
	st, err := settingsIn(index.Record.Settings)
	st.Request.Class = index.Record.Sandbox.Class
	return &link.Backup{Whereabouts: index.whereabouts(), Shape: shapeOf(st.Request, index.Record.Sandbox.Encrypted), Memory: index.Parcels[0].Record.Memory}, err
}

func (n *Node) restore(ctx context.Context, req link.Restore) (*link.Restored, error) {
	if err := checkSecrets(req.Request.Secrets); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "restore "+req.SandboxID, req.Request, func(call) (done *link.Restored, err error) {
		ctx, op := n.begin(ctx, "restore", nil)
		defer op.end(&err)
		defer func() { op.sandbox = n.lookup(req.SandboxID) }()
		end, err := n.takeTurn(ctx, req.SandboxID)
		if err != nil {
			return nil, err
		}
		defer end()
		s, missing := n.find(req.SandboxID)
		if missing != nil {
			err = n.within(ctx, func(ctx context.Context) (err error) {
				s, err = n.startFromBackup(ctx, req)
				return err
			})
		}
		if err != nil {
			return nil, err
		}
		return &link.Restored{Whereabouts: n.book.get(s.id).Whereabouts, Sandbox: *s.view()}, nil
	})
}

// startFromBackup begins the new term only once the sandbox runs, so a failure fences nothing.
func (n *Node) startFromBackup(ctx context.Context, req link.Restore) (*sandbox, error) {
	index, err := n.findIndex(ctx, req.SandboxID)
	if err != nil {
		return nil, err
	}
	p, err := n.planRestore(ctx, index, req.Request)
	if err != nil {
		return nil, err
	}
	for i, parcel := range index.Parcels {
		snap, err := n.receiveBackup(ctx, index, parcel)
		if err != nil {
			return nil, err
		}
		defer snap.Release()
		if i == 0 {
			p.base = snap
		}
	}
	r := &index.Record
	r.Term, r.Against, r.Fault, r.Sandbox.Parked = req.Term, req.Against, loadFault{}, false
	r.setTTL(max(index.TTL, time.Minute))
	if !p.memory {
		index.Pending = nil
	}
	var h holdings
	var s *sandbox
	secrets, err := n.rebuild(ctx, p, &h, r, true)
	if err == nil {
		s, err = n.takeIn(&index.passport, h, secrets, api.Event{Type: api.EventRestored, Detail: index.From + " to " + n.data.nodeID, Snapshot: p.base.View()})
	}
	if err != nil {
		return nil, errors.Join(err, n.release(h))
	}
	if p.memory {
		n.resumeCommands(s.current.Load())
	} else if p.Task != "" {
		_ = n.logFailure(s, n.ready(ctx, s)) // its trajectory has what failed to start
	}
	n.catchUp(s)
	n.backUpSoon(s)
	return s, nil
}

func (n *Node) planRestore(ctx context.Context, index *backupIndex, req api.RestoreRequest) (p *plan, err error) {
	p = &plan{memory: index.Parcels[0].Record.Memory && !req.FilesOnly, inherited: true}
	if p.settings, err = settingsIn(index.Record.Settings); err != nil {
		return nil, err
	}
	for _, name := range index.Record.Sandbox.SecretNames {
		if !p.memory && req.Secrets[name] == "" {
			return nil, invalid("the sandbox had the secret %.64q, which a snapshot of files lacks: give it again", name)
		}
	}
	p.Request.Secrets = req.Secrets
	if _, err := n.jobPriority(p.Request.Job); err != nil {
		return nil, err
	}
	return p, firstError(n.fence(ctx, p.Request.Job), n.checkCanHost(ctx, p))
}

func (n *Node) receiveBackup(ctx context.Context, index *backupIndex, p *snapshot.Parcel) (*snapshot.Snapshot, error) {
	return n.receive(ctx, *p, func(ctx context.Context, tree string) (io.ReadCloser, error) {
		if index.Trees[tree] == "" {
			return nil, api.Errorf(api.CodeHostUnsupported, "the sandbox's image was loaded lazily, which this node does not do")
		}
		stream, err := n.backups.shelf.OpenStream(ctx, index.Trees[tree])
		return io.NopCloser(stream), err
	})
}
