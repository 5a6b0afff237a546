package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
)

const passportVersion = 1

// passport is all that another node needs to serve a sandbox, but for its snapshots. Nothing in it is sealed.
type passport struct {
	Version int `json:"version"`
	// From is the ID of the node that issued it.
	From     string          `json:"from"`
	Record   record          `json:"record"`
	Events   []api.Event     `json:"events"`
	Findings []api.Finding   `json:"findings,omitempty"`
	Pending  []pendingRecord `json:"pending,omitempty"`
	Results  []carriedResult `json:"results,omitempty"`
}

// carriedResult is that of a call which may yet be repeated.
type carriedResult struct {
	Call []byte `json:"call"`
	Gob  []byte `json:"gob"`
}

func (n *Node) passportOf(r record) (p *passport, err error) {
	id := r.Sandbox.ID
	r.Version, r.Origin, r.Grading, r.Against = recordVersion, nil, gradingMark{}, nil
	p = &passport{Version: passportVersion, From: n.data.nodeID, Record: r}
	if p.Record.Settings, err = n.store.unprotect(r.Settings); err != nil {
		return nil, err
	}
	if p.Events, err = n.trajectory.All(id); err != nil {
		return nil, err
	}
	if p.Findings, err = n.store.findingsOf(id); err != nil {
		return nil, err
	}
	if p.Pending, err = n.store.pending(id + "/"); err != nil {
		return nil, err
	}
	for i := range p.Pending {
		if p.Pending[i].Command, err = n.store.unprotect(p.Pending[i].Command); err != nil {
			return nil, err
		}
	}
	p.Results, err = n.store.resultsOf(id, p.Pending)
	return p, err
}

func (p *passport) check() error {
	if p.Version > passportVersion || p.Record.Version > recordVersion {
		return api.Errorf(api.CodeHostUnsupported, "the sandbox comes from a newer release than this node's")
	}
	return nil
}

// admitPassport stores all but the record. Unless that follows, the caller ends the trajectory.
func (n *Node) admitPassport(p *passport) error {
	id := p.Record.Sandbox.ID
	if err := n.trajectory.Import(id, p.Events); err != nil {
		return err
	}
	known, err := n.store.findingsOf(id) // from an earlier stay
	for _, f := range p.Findings {
		if !slices.ContainsFunc(known, func(k api.Finding) bool { return k.Time.Equal(f.Time) && k.Rule == f.Rule }) {
			err = errors.Join(err, n.store.putFinding(f))
		}
	}
	for _, r := range p.Pending {
		r.Command = n.store.protect(r.Command)
		err = errors.Join(err, n.store.putJSON(pendingBucket, id+"/"+r.ExecID, r))
	}
	return errors.Join(err, n.store.putResultsOf(id, p.Results))
}

func (s *store) findingsOf(id string) (all []api.Finding, _ error) {
	for req := (api.FindingsRequest{SandboxID: id}); ; {
		page, err := s.findings(req, func(string) bool { return true })
		if err != nil {
			return nil, err
		}
		if all, req.Cursor = append(all, page.Findings...), page.Next; page.Next == "" {
			return all, nil
		}
	}
}

// resultMark is a key beside a result's, which is longer and has no value. By it a sandbox's results are found.
func resultMark(sandboxID, key string) []byte { return []byte("results of " + sandboxID + "/" + key) }

// resultsOf includes those of the pending commands, which outlast their marks.
func (s *store) resultsOf(id string, pending []pendingRecord) (results []carriedResult, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		for age := range int64(resultPeriods) {
			bucket := tx.Bucket(resultBucket(s.period() - age))
			if bucket == nil {
				continue
			}
			var keys [][]byte
			for _, r := range pending {
				keys = append(keys, r.Call[:digestSize])
			}
			prefix, marks := resultMark(id, ""), bucket.Cursor()
			for mark, _ := marks.Seek(prefix); bytes.HasPrefix(mark, prefix); mark, _ = marks.Next() {
				keys = append(keys, mark[len(prefix):])
			}
			for _, key := range keys {
				if value := bucket.Get(key); len(value) > digestSize && value[0] == resultVersion {
					data, err := s.unprotect(value[1+digestSize:])
					if err != nil {
						return err
					}
					results = append(results, carriedResult{slices.Concat(key, value[1:1+digestSize]), bytes.Clone(data)})
				}
			}
		}
		return nil
	})
	return results, typeStoreError(err)
}

func (s *store) putResultsOf(id string, results []carriedResult) error {
	return s.update(resultBucket(s.period()), func(b *bbolt.Bucket) (err error) {
		for _, r := range results {
			err = cmp.Or(err, writeResult(b, id, call(r.Call), s.resultValue(call(r.Call), r.Gob)))
		}
		return err
	})
}

// settingsIn reads those of a passport or a parcel.
func settingsIn(data []byte) (st settings, err error) {
	err = json.Unmarshal(data, &st)
	return st, err
}
