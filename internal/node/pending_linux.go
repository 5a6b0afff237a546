package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
)

// In a job that parks, a command is listed from its start until a caller has its result, so that the
// job's next owner can ask for it without knowing its idempotency key.

var pendingBucket = []byte("pending")

// pendingRecord is stored under its sandbox's ID, a slash and its own.
type pendingRecord struct {
	Version   int       `json:"version"`
	SandboxID string    `json:"sandbox_id"`
	ExecID    string    `json:"exec_id"`
	Call      []byte    `json:"call"`
	Command   []byte    `json:"command"` // protected
	StartedAt time.Time `json:"started_at"`
}

func (n *Node) addPending(s *sandbox, c call, req api.ExecRequest) error {
	if c == "" || n.jobNamed(s.job()).OnLapse == "" {
		return nil
	}
	const maxSummary = 256
	command := req.Command + strings.Join(req.Argv, " ")
	if hider := s.secrets.Load().redactor(); hider != nil {
		command = hider.Event(api.Event{Detail: command}).Detail
	}
	s.hasPending.Store(true)
	return n.store.putJSON(pendingBucket, s.id+"/"+req.ExecID, pendingRecord{
		Version: recordVersion, SandboxID: s.id, ExecID: req.ExecID, Call: []byte(c), StartedAt: time.Now().UTC(),
		Command: n.store.protect([]byte(command[:min(len(command), maxSummary)])),
	})
}

// deliver passes on the outcome of a command's call, and takes the command off the list unless
// somebody may yet want it.
func (n *Node) deliver(ctx context.Context, id string, c call, result *api.ExecResult, err error) (*api.ExecResult, error) {
	s := n.lookup(id)
	if s == nil || !s.hasPending.Load() || ctx.Err() != nil || (err != nil && api.CodeOf(err) != api.CodeExecNotFound) {
		return result, err
	}
	if err := n.fence(ctx, s.job()); err != nil {
		return nil, err
	}
	n.dropPending(s, c)
	return result, err
}

func (n *Node) dropPending(s *sandbox, c call) {
	n.dropPendingIf(s, func(other call) bool { return other == c })
}

func (n *Node) forgetPending(s *sandbox) { n.dropPendingIf(s, func(call) bool { return true }) }

func (n *Node) dropPendingIf(s *sandbox, matches func(call) bool) {
	if !s.hasPending.Load() {
		return
	}
	_ = n.logFailure(s, n.store.update(pendingBucket, func(b *bbolt.Bucket) error { // if it stays, it can only be collected again
		records, err := pendingOf(b, s.id+"/")
		for _, r := range records {
			if matches(call(r.Call)) {
				err = errors.Join(err, b.Delete([]byte(r.SandboxID+"/"+r.ExecID)))
			}
		}
		return err
	}))
}

func pendingOf(b *bbolt.Bucket, prefix string) (records []pendingRecord, _ error) {
	cursor := b.Cursor()
	for key, data := cursor.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, data = cursor.Next() {
		var r pendingRecord
		if err := json.Unmarshal(data, &r); err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

func (s *store) pending(prefix string) (records []pendingRecord, err error) {
	err = s.db.View(func(tx *bbolt.Tx) (err error) {
		if b := tx.Bucket(pendingBucket); b != nil {
			records, err = pendingOf(b, prefix)
		}
		return err
	})
	return records, typeStoreError(err)
}

// keepPendingResults keeps the results of pending commands from expiring.
func (s *store) keepPendingResults() error {
	records, err := s.pending("")
	if len(records) == 0 {
		return err
	}
	calls := make([]call, len(records))
	for i, r := range records {
		calls[i] = call(r.Call)
	}
	return s.renewResults(calls)
}

func (n *Node) recoverPending() error {
	records, err := n.store.pending("")
	for _, r := range records {
		if s := n.lookup(r.SandboxID); s != nil {
			s.hasPending.Store(true)
		} else {
			err = errors.Join(err, n.store.update(pendingBucket, func(b *bbolt.Bucket) error { return b.Delete([]byte(r.SandboxID + "/" + r.ExecID)) }))
		}
	}
	return err
}

// ListPending returns the commands of a job whose results no caller has received.
func (n *Node) ListPending(ctx context.Context, name string) (*api.PendingList, error) {
	if _, err := n.GetJob(ctx, name); err != nil {
		return nil, err
	}
	records, err := n.store.pending("")
	if err != nil {
		return nil, err
	}
	list := &api.PendingList{Commands: []api.PendingCommand{}}
	for _, r := range records {
		if s := n.lookup(r.SandboxID); s == nil || !s.matches(api.Selector{Job: name}) {
			continue
		}
		command, err := n.store.unprotect(r.Command)
		if err != nil {
			return nil, err
		}
		list.Commands = append(list.Commands, api.PendingCommand{
			SandboxID: r.SandboxID, ExecID: r.ExecID, Command: strings.ToValidUTF8(string(command), ""), StartedAt: r.StartedAt,
		})
	}
	slices.SortStableFunc(list.Commands, func(a, b api.PendingCommand) int { return a.StartedAt.Compare(b.StartedAt) })
	return list, nil
}

// Collect waits for a pending command's result.
func (n *Node) Collect(ctx context.Context, id, execID string) (*api.ExecResult, error) {
	if err := checkName("exec_id", execID); err != nil {
		return nil, err
	}
	repeat, err := callOf(ctx, "collect "+id, execID)
	if err != nil {
		return nil, err
	}
	var original call
	result, err := once(ctx, n, repeat, keeping{sandbox: id}, func() (*api.ExecResult, error) {
		s, err := n.findOwned(ctx, id)
		if err != nil {
			return nil, err
		}
		missing := api.Errorf(api.CodeExecNotFound, "no command with exec_id %q is pending: a caller has its result, or it never began", execID)
		records, err := n.store.pending(id + "/" + execID)
		if err != nil || len(records) == 0 || records[0].ExecID != execID {
			return nil, firstError(err, missing)
		}
		if original = call(records[0].Call); s.state() != api.StateLost {
			if _, err := n.wake(ctx, s); err != nil {
				return nil, err
			}
		}
		return once(ctx, n, original, keeping{sandbox: id}, func() (*api.ExecResult, error) {
			if s.state() == api.StateHibernated {
				return nil, errHibernated
			}
			return nil, firstError(n.whyGone(s), s.checkNotLost(), missing)
		})
	})
	if original == "" {
		return result, err
	}
	return n.deliver(ctx, id, original, result, err)
}
