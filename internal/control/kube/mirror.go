package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	pageSize = 500
	// watchLife bounds how long a watch that has silently broken can go unnoticed.
	watchLife = 5 * time.Minute
)

// mirror is a copy of some objects, which stays as it is while they cannot be read.
type mirror[T interface{ head() header }] struct {
	cluster  *Cluster
	kind     kind
	selector string
	version  string // to watch from; empty if it must list

	mu      sync.RWMutex
	objects map[string]T  // by name
	changed chan struct{} // closed at the next change
}

// follow waits for the first list for as long as the API server is down, and keeps up until the cluster is closed.
// With a role, it has only the objects of that label.
func follow[T interface{ head() header }](ctx context.Context, c *Cluster, k kind, role string) (*mirror[T], error) {
	m := &mirror[T]{cluster: c, kind: k, changed: make(chan struct{})}
	if role != "" {
		m.selector = roleLabel + "=" + role
	}
	trouble := outage{log: c.log.With("reading", k.plural)}
	for err := m.list(ctx); err != nil; err = m.list(ctx) {
		if trouble.note(err); isRefusal(err) || !wait(ctx, retryPause) {
			return nil, fmt.Errorf("list the %s of the namespace %q, where the Helm chart must be installed: %w", k.plural, c.namespace, err)
		}
	}
	c.busy.Go(func() {
		for more := true; more; more = wait(c.closing, retryPause/4) {
			var err error
			if m.version == "" {
				err = m.list(c.closing)
			}
			if err == nil {
				trouble.note(nil)
				err = m.watch(c.closing)
			}
			if err != nil {
				m.version = "" // the server may have forgotten it, or come back from a backup
				trouble.note(err)
				wait(c.closing, retryPause)
			}
		}
	})
	return m, nil
}

func (m *mirror[T]) list(ctx context.Context) error {
	objects, c := map[string]T{}, m.cluster
	for next := ""; ; {
		var page struct {
			Metadata meta.ListMeta
			Items    []T
		}
		r := c.at(c.client.Get(), m.kind).Param("labelSelector", m.selector).Param("limit", strconv.Itoa(pageSize)).Param("continue", next)
		if err := send(ctx, r, nil, &page); err != nil {
			return err
		}
		for _, object := range page.Items {
			objects[object.head().Metadata.Name] = object
		}
		if next = page.Metadata.Continue; next == "" {
			m.version = page.Metadata.ResourceVersion
			m.change(func() { m.objects = objects })
			return nil
		}
	}
}

// watch returns nil when the server ends it in order.
func (m *mirror[T]) watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife+callLimit)
	defer cancel()
	c := m.cluster
	stream, err := c.at(c.client.Get(), m.kind).Param("labelSelector", m.selector).Param("watch", "true").Param("resourceVersion", m.version).
		Param("allowWatchBookmarks", "true").Param("timeoutSeconds", fmt.Sprint(watchLife.Seconds())).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Type == watch.Error {
			failure := new(apierrors.StatusError)
			return errors.Join(json.Unmarshal(event.Object, &failure.ErrStatus), failure)
		}
		var object T
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return err
		}
		about := object.head().Metadata
		switch m.version = about.ResourceVersion; event.Type {
		case watch.Added, watch.Modified:
			m.change(func() { m.objects[about.Name] = object })
		case watch.Deleted:
			m.change(func() { delete(m.objects, about.Name) })
		}
	}
}

func (m *mirror[T]) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *mirror[T]) get(name string) (object T, exists bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	object, exists = m.objects[name]
	return object, exists
}

// all returns the objects by name, and a channel that is closed once they have changed.
func (m *mirror[T]) all() (map[string]T, <-chan struct{}) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.objects), m.changed
}

// await returns once a change of our own has come back. Writing it in directly would race with older events.
func (m *mirror[T]) await(name string, arrived func(object T, exists bool) bool) error {
	for limit := time.After(callLimit); ; {
		m.mu.RLock()
		object, exists := m.objects[name]
		changed := m.changed
		m.mu.RUnlock()
		if arrived(object, exists) {
			return nil
		}
		select {
		case <-changed:
		case <-limit:
			return errors.New("it took the change, but has not reported it back")
		}
	}
}

// add makes an object that never changes, and waits for it.
func (m *mirror[T]) add(object T) error {
	if err := m.cluster.create(m.cluster.closing, m.kind, object); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return m.await(object.head().Metadata.Name, func(_ T, exists bool) bool { return exists })
}

// remove deletes an object, and waits for that. One that a finalizer holds counts as gone.
func (m *mirror[T]) remove(name string) error {
	if err := m.cluster.remove(m.cluster.closing, m.kind, name); err != nil {
		return err
	}
	return m.await(name, func(object T, exists bool) bool { return !exists || object.head().Metadata.DeletionTimestamp != nil })
}
