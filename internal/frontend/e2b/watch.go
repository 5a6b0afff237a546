package e2b

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
	// AllowNetworkMounts has no effect: nothing is refused for being on one.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

// watchEvent has one of its fields.
type watchEvent struct {
	Start      *empty  `json:"start,omitempty"`
	Filesystem *change `json:"filesystem,omitempty"`
	Keepalive  *empty  `json:"keepalive,omitempty"`
}

func (e *watchEvent) setKeepalive() { e.Keepalive = new(empty) }

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

var changeTypes = map[api.FileEventType]string{
	api.FileCreated: "EVENT_TYPE_CREATE", api.FileWritten: "EVENT_TYPE_WRITE", api.FileRemoved: "EVENT_TYPE_REMOVE",
	api.FileRenamed: "EVENT_TYPE_RENAME", api.FileChanged: "EVENT_TYPE_CHMOD",
}

func (c *call) watchDir(req *watchRequest, send func(*watchEvent) error) error {
	native := api.WatchRequest{Path: fromHome(req.Path), User: c.user(), Recursive: req.Recursive, Describe: req.IncludeEntry}
	return c.svc.WatchDir(c.ctx, c.box.ID, native, func(e api.FileEvent) error {
		if e.Type == api.WatchStarted {
			return send(&watchEvent{Start: new(empty)})
		}
		return send(&watchEvent{Filesystem: &change{e.Name, changeTypes[e.Type], entryOf(e.Info)}})
	})
}

const (
	maxUnreadChanges = 10000
	// maxUnreadBytes counts their names and metadata, which a workload chooses.
	maxUnreadBytes = 4 << 20
	// maxEndedBytes bounds the watchers that have failed and wait to say so, which no sandbox's limit counts.
	maxEndedBytes = 64 << 20
)

// watchers serve the clients that poll. Their keys are watcherKeys.
type watchers struct {
	sync.Map

	mu         sync.Mutex
	ended      []endedWatcher // oldest first
	endedBytes int
}

type endedWatcher struct {
	key   watcherKey
	bytes int
}

// keepEnded makes room for one by forgetting the oldest.
func (all *watchers) keepEnded(key watcherKey, bytes int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.ended, all.endedBytes = append(all.ended, endedWatcher{key, bytes}), all.endedBytes+bytes
	for ; all.endedBytes > maxEndedBytes; all.ended = all.ended[1:] {
		all.Delete(all.ended[0].key)
		all.endedBytes -= all.ended[0].bytes
	}
}

type watcherKey struct{ sandboxID, id string }

type watcher struct {
	stop context.CancelFunc

	mu     sync.Mutex
	unread []*change
	bytes  int
	err    error
}

type watcherRequest struct {
	WatcherID string `json:"watcherId"`
}

func (c *call) createWatcher(req *watchRequest) (*watcherRequest, error) {
	key, w, started := watcherKey{c.box.ID, rand.Text()}, new(watcher), make(chan error, 2)
	background := *c
	background.ctx, w.stop = context.WithCancel(context.WithoutCancel(c.ctx))
	c.watchers.Store(key, w)
	go func() {
		defer context.AfterFunc(c.caller.Revoked, w.stop)()
		begun := false
		err := background.watchDir(req, func(e *watchEvent) error {
			if e.Start == nil {
				return w.add(e.Filesystem)
			}
			begun = true
			started <- nil
			return nil
		})
		started <- err
		if bytes := w.end(err); !begun || isGone(err) || background.ctx.Err() != nil {
			c.watchers.Delete(key)
		} else {
			c.watchers.keepEnded(key, bytes)
		}
		w.stop()
	}()
	select {
	case err := <-started:
		return &watcherRequest{key.id}, err
	case <-c.ctx.Done():
		w.stop()
		return nil, c.ctx.Err()
	}
}

func (w *watcher) add(seen *change) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes += len(seen.Name); seen.Entry != nil {
		w.bytes += len(seen.Entry.Path) + len(seen.Entry.SymlinkTarget)
		for key, value := range seen.Entry.Metadata {
			w.bytes += len(key) + len(value)
		}
	}
	if len(w.unread) == maxUnreadChanges || w.bytes > maxUnreadBytes {
		return api.Errorf(api.CodeLimitReached, "the watch has ended with over %d events or %d bytes unread", maxUnreadChanges, maxUnreadBytes)
	}
	w.unread = append(w.unread, seen)
	return nil
}

// end returns about how much memory the watcher holds.
func (w *watcher) end(err error) (bytes int) {
	const ofAWatcher, ofAChange = 8 << 10, 256
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	return ofAWatcher + w.bytes + len(w.unread)*ofAChange
}

func (c *call) findWatcher(req *watcherRequest) (*watcher, error) {
	if w, found := c.watchers.Load(watcherKey{c.box.ID, req.WatcherID}); found {
		return w.(*watcher), nil
	}
	return nil, api.Errorf(api.CodePathNotFound, "watcher with id %.64q not found", req.WatcherID)
}

type changeList struct {
	Events []*change `json:"events,omitempty"`
}

func (c *call) watcherEvents(req *watcherRequest) (*changeList, error) {
	w, err := c.findWatcher(req)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	list := &changeList{w.unread}
	if w.unread, w.bytes = nil, 0; len(list.Events) == 0 {
		return list, w.err
	}
	return list, nil
}

func (c *call) removeWatcher(req *watcherRequest) (*empty, error) {
	w, err := c.findWatcher(req)
	if err == nil {
		c.watchers.Delete(watcherKey{c.box.ID, req.WatcherID})
		w.stop()
	}
	return new(empty), err
}
