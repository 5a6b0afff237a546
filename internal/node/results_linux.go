package node

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Results are kept in a bucket for each period, so that they expire by the bucketful. A value is a
// version byte, the call's content digest, and the result in gob, which keeps bytes exact.
// From version 2 the gob is protected, and starts with a flag: whether secrets are hidden in it.
const (
	resultVersion = 2
	resultPrefix  = "results-"
	resultPeriod  = 5 * 60 // seconds
	// resultPeriods counts the present one, which has only just begun.
	resultPeriods = api.IdempotencySeconds/resultPeriod + 1
	// outputBudget is for each period. Past it, results are kept without any large output.
	outputBudget = 512 << 20
	smallOutput  = 4 << 10
)

func resultBucket(period int64) []byte { return strconv.AppendInt([]byte(resultPrefix), period, 10) }

func (s *store) period() int64 { return s.now().Unix() / resultPeriod }

// result reports whether the call has a result, which it decodes into out unless that is nil.
func (s *store) result(c call, out any) (found bool, err error) {
	found, _, err = s.hiddenResult(c, out)
	return found, err
}

// hiddenResult also reports whether the result's texts are in the form of trajectory.Redactor.Hide.
func (s *store) hiddenResult(c call, out any) (found, hidden bool, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		for age := range int64(resultPeriods) {
			bucket := tx.Bucket(resultBucket(s.period() - age))
			if bucket == nil {
				continue
			}
			value := bucket.Get([]byte(c.key()))
			switch found = value != nil; {
			case !found:
				continue
			case len(value) <= digestSize || value[0] > resultVersion:
				return errors.New("the result for this idempotency key is from a newer Sandlot")
			case string(value[1:1+digestSize]) != string(c[digestSize:]):
				return errMismatch
			case out == nil:
				return nil
			}
			if value[0] == 1 {
				return gob.NewDecoder(bytes.NewReader(value[1+digestSize:])).Decode(out)
			}
			data, err := s.unprotect(value[1+digestSize:])
			if err != nil {
				return err
			}
			decoder := gob.NewDecoder(bytes.NewReader(data))
			return errors.Join(decoder.Decode(&hidden), decoder.Decode(out))
		}
		return nil
	})
	return found, hidden, typeStoreError(err)
}

func (s *store) putResult(c call, result any) error { return s.putHiddenResult(c, "", result, nil) }

// putHiddenResult leaves out the secrets of hider, which may be nil. The result moves with that sandbox, if any.
func (s *store) putHiddenResult(c call, sandboxID string, result any, hider *trajectory.Redactor) error {
	if hider != nil {
		result = mapTexts(result, hider, hider.Hide)
	}
	var data bytes.Buffer
	encoder := gob.NewEncoder(&data)
	if err := errors.Join(encoder.Encode(hider != nil), encoder.Encode(s.withinBudget(result))); err != nil {
		return fmt.Errorf("encode a result: %w", err)
	}
	value := s.resultValue(c, data.Bytes())
	return s.update(resultBucket(s.period()), func(b *bbolt.Bucket) error { return writeResult(b, sandboxID, c, value) })
}

func (s *store) resultValue(c call, gob []byte) []byte {
	return slices.Concat([]byte{resultVersion}, []byte(c[digestSize:]), s.protect(gob))
}

func writeResult(b *bbolt.Bucket, sandboxID string, c call, value []byte) error {
	err := b.Put([]byte(c.key()), value)
	if err == nil && sandboxID != "" {
		err = b.Put(resultMark(sandboxID, c.key()), nil)
	}
	return err
}

// withinBudget returns the result, or a copy without its output.
func (s *store) withinBudget(result any) any {
	cut := func(r api.ExecResult) api.ExecResult {
		r.Stdout, r.Stderr, r.Truncated = "", "", true
		return r
	}
	switch r := result.(type) {
	case *api.ExecResult:
		if !s.spend(len(r.Stdout) + len(r.Stderr)) {
			return cut(*r)
		}
	case *api.RunResult:
		if !s.spend(service.RunBytes(r)) {
			slim := api.RunResult{SandboxID: r.SandboxID, Result: cut(r.Result)}
			for _, file := range r.Files {
				slim.Files = append(slim.Files, api.CollectedFile{Path: file.Path, Error: api.Errorf(api.CodeNodeDiskFull, "the node had no room to keep this for a repeat")})
			}
			return slim
		}
	}
	return result
}

func (s *store) spend(bytes int) bool {
	s.spending.Lock()
	defer s.spending.Unlock()
	if period := s.period(); period != s.spentIn {
		s.spentIn, s.spent = period, 0
	}
	if bytes > smallOutput && s.spent+bytes > outputBudget {
		return false
	}
	s.spent += bytes
	return true
}

// renewResults starts the calls' time afresh, where they have a result.
func (s *store) renewResults(calls []call) error {
	name := resultBucket(s.period())
	return s.update(name, func(present *bbolt.Bucket) error {
		return present.Tx().ForEach(func(other []byte, old *bbolt.Bucket) (err error) {
			if !bytes.HasPrefix(other, []byte(resultPrefix)) || bytes.Equal(other, name) {
				return nil
			}
			for _, c := range calls {
				if key := []byte(c.key()); old.Get(key) != nil {
					err = errors.Join(err, present.Put(key, bytes.Clone(old.Get(key))), old.Delete(key))
				}
			}
			return err
		})
	})
}

func (s *store) deleteResult(c call) error {
	return s.update(resultBucket(s.period()), func(b *bbolt.Bucket) error { return b.Delete([]byte(c.key())) })
}

func (s *store) expireResults() error {
	return typeStoreError(s.db.Update(func(tx *bbolt.Tx) error {
		var expired []string
		err := tx.ForEach(func(name []byte, _ *bbolt.Bucket) error {
			number, isResults := strings.CutPrefix(string(name), resultPrefix)
			if period, _ := strconv.ParseInt(number, 10, 64); isResults && period <= s.period()-resultPeriods {
				expired = append(expired, string(name))
			}
			return nil
		})
		for _, name := range expired {
			err = errors.Join(err, tx.DeleteBucket([]byte(name)))
		}
		return err
	}))
}
