package node

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/prefetch"
	"github.com/sandlot-rl/sandlot/internal/service"
)

var prefetchBucket, spentBucket = []byte("prefetch"), []byte("prefetch-spent")

// prefetchRecord is what a job has named ahead. It is apart from the job's record, which is written more often.
type prefetchRecord struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	prefetch.List
}

// spentRecord is how far a job is with that list.
type spentRecord struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Spent   []byte `json:"spent"`
}

func (n *Node) checkPrefetch(req api.JobRequest) error {
	names := slices.Concat(req.Images, req.Datasets)
	if len(names) > 0 && !hasStore() {
		return errNoStore
	}
	if len(names) > api.MaxPrefetch {
		return api.Errorf(api.CodeTooLarge, "images and datasets have %d entries; the limit is %d", len(names), api.MaxPrefetch)
	}
	for _, name := range names {
		if _, err := n.images.ShortName(name); err != nil {
			return err
		}
	}
	return nil
}

// setPrefetch gives a job that was just opened the lists of a request. It keeps whichever the request lacks.
func (n *Node) setPrefetch(ctx context.Context, req api.JobRequest) (*api.Prefetch, error) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	j := n.jobs.byName[req.Name]
	if !j.record().hasLease() {
		return nil, nil // it has ended meanwhile
	}
	if req.Images == nil && req.Datasets == nil {
		return j.prefetch.Progress(), nil
	}
	list := j.prefetch.List()
	if req.Images != nil {
		list.Images = slices.Clone(req.Images)
	}
	if req.Datasets != nil {
		list.Datasets = slices.Clone(req.Datasets)
	}
	list.Anonymous = service.PullsAnonymously(ctx)
	j.Advance()
	j.Listed = j.Epoch
	err := firstError(n.store.putJob(j.jobRecord), n.replacePrefetch(j, list))
	return j.prefetch.Progress(), err
}

// replacePrefetch needs the caller to hold n.jobs.mu.
func (n *Node) replacePrefetch(j *job, list prefetch.List) error {
	if err := n.store.deleteKey(spentBucket, j.Name); err != nil {
		return err
	}
	if err := n.store.putJSON(prefetchBucket, j.Name, prefetchRecord{recordVersion, j.Name, list}); err != nil {
		return err
	}
	return n.startPrefetch(j, list, nil)
}

// startPrefetch needs the caller to hold n.jobs.mu.
func (n *Node) startPrefetch(j *job, list prefetch.List, spent []byte) error {
	if err := n.enter(); err != nil {
		return err
	}
	next := n.prefetcher.Replace(j.prefetch, list)
	j.prefetch = next
	next.Resume(spent)
	go func() {
		defer n.busy.Done()
		next.Run(n.closing, func(spent []byte) { n.saveSpent(j.Name, next, spent) })
	}()
	return nil
}

func (n *Node) saveSpent(job string, of *prefetch.Fetch, spent []byte) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	if j := n.jobs.byName[job]; j == nil || j.prefetch != of {
		return
	}
	if err := n.store.putJSON(spentBucket, job, spentRecord{recordVersion, job, spent}); err != nil {
		n.log.Warn("could not record which images a job has used", "job", job, "error", err)
	}
}

// noteUse tells a create's job of the images that it has leased.
func (n *Node) noteUse(req *api.CreateRequest) {
	if req.Job == "" {
		return
	}
	n.jobs.mu.Lock()
	j := n.jobs.byName[req.Job]
	var fetch *prefetch.Fetch
	if j != nil {
		fetch = j.prefetch
	}
	n.jobs.mu.Unlock()
	fetch.Used(req.Image)
	fetch.Used(req.Layers...)
}

// passPrefetch returns what the job's next record is to have. The caller holds n.jobs.mu.
func (n *Node) passPrefetch(next jobRecord) *prefetch.Fetch {
	old := n.jobs.byName[next.Name]
	if old == nil || old.prefetch == nil {
		return nil
	}
	if next.hasLease() {
		return old.prefetch
	}
	old.prefetch.Stop()
	if err := n.store.deletePrefetch(next.Name); err != nil {
		n.log.Error("could not forget what an ended job had named ahead", "job", next.Name, "error", err)
	}
	return nil
}

func (s *store) deletePrefetch(job string) error {
	return errors.Join(s.deleteKey(spentBucket, job), s.deleteKey(prefetchBucket, job))
}

func (s *store) deleteKey(bucket []byte, key string) error {
	return s.update(bucket, func(b *bbolt.Bucket) error { return b.Delete([]byte(key)) })
}

// recoverPrefetch comes after the jobs' recovery.
func (n *Node) recoverPrefetch() error {
	n.warmPinned(n.images.List()...)
	records, err := readAll(n.store, prefetchBucket, func(r prefetchRecord) int { return r.Version })
	saved, errSaved := readAll(n.store, spentBucket, func(r spentRecord) int { return r.Version })
	err = errors.Join(err, errSaved)
	spent := map[string][]byte{}
	for _, r := range saved {
		spent[r.Job] = r.Spent
	}
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	for _, r := range records {
		if j := n.jobs.byName[r.Job]; j.record().hasLease() {
			err = errors.Join(err, n.startPrefetch(j, r.List, spent[r.Job]))
		} else {
			err = errors.Join(err, n.store.deletePrefetch(r.Job))
		}
	}
	return err
}
