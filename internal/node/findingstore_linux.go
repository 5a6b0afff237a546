package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
)

// A finding's key is its number, its sandbox, its job and its project, so a search reads no other finding.
var findingBucket = []byte("findings-1")

// killBucket has the rule for each sandbox that a listed finding has destroyed.
var killBucket = []byte("kills-1")

const maxFindingsKept = 100_000

func findingNumber(number uint64) string { return fmt.Sprintf("%016x", number) }

func (s *store) putFinding(f api.Finding) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return s.update(findingBucket, func(b *bbolt.Bucket) error {
		kills, err := b.Tx().CreateBucketIfNotExists(killBucket)
		if err != nil {
			return err
		}
		number, err := b.NextSequence()
		if oldest := b.Cursor(); err == nil && number > maxFindingsKept {
			key, _ := oldest.First()
			err = firstError(kills.Delete([]byte(strings.Split(string(key), " ")[1])), oldest.Delete())
		}
		if err == nil && f.Response == api.ResponseKill {
			err = kills.Put([]byte(f.SandboxID), []byte(f.Rule))
		}
		return firstError(err, b.Put([]byte(findingNumber(number)+" "+f.SandboxID+" "+f.Job+" "+f.Project), s.protect(data)))
	})
}

// killedBy returns "" unless a finding has destroyed the sandbox.
func (s *store) killedBy(id string) (rule api.Rule) {
	_ = s.db.View(func(tx *bbolt.Tx) error { // a store that is closed knows of none
		if kills := tx.Bucket(killBucket); kills != nil {
			rule = api.Rule(kills.Get([]byte(id)))
		}
		return nil
	})
	return rule
}

func (s *store) findings(req api.FindingsRequest, ofSandbox func(id string) bool) (*api.FindingList, error) {
	if _, err := strconv.ParseUint(cmp.Or(req.Cursor, "0"), 16, 64); err != nil {
		return nil, invalid("cursor %.64q is not the next of an earlier page", req.Cursor)
	}
	list := &api.FindingList{Findings: []api.Finding{}}
	return list, typeStoreError(s.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(findingBucket)
		if bucket == nil {
			return nil
		}
		cursor := bucket.Cursor()
		for key, stored := cursor.Seek([]byte(req.Cursor)); key != nil; key, stored = cursor.Next() {
			parts := strings.SplitN(string(key), " ", 4)
			if parts[1] != cmp.Or(req.SandboxID, parts[1]) || parts[2] != cmp.Or(req.Job, parts[2]) || parts[3] != cmp.Or(req.Project, parts[3]) || !ofSandbox(parts[1]) {
				continue
			}
			if len(list.Findings) == cmp.Or(req.Limit, api.DefaultPageSize) {
				list.Next = parts[0]
				break
			}
			var f api.Finding
			data, err := s.unprotect(stored)
			if err := firstError(err, json.Unmarshal(data, &f)); err != nil {
				return err
			}
			list.Findings = append(list.Findings, f)
		}
		return nil
	}))
}
