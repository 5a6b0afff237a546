package e2b

import (
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// maxBuilds is for the unfinished ones of a project.
	maxBuilds, projectsWorth = 256, 4
	maxFinishedBuilds        = 256
	// A build has waitLimit for its uploads, then buildLimit, and is then remembered for keptFor.
	waitLimit, buildLimit, keptFor = time.Hour, time.Hour, time.Hour
)

// builds is all that is known only to this process: the builds under way, their uploads, and the logs of recent ones.
type builds struct {
	mu       sync.Mutex
	byID     map[string]*build
	drafts   map[draftKey]*draft
	finished []*build // oldest first
}

type draftKey struct{ project, template string }

func (c *call) draftKey() draftKey { return draftKey{c.caller.ProjectID, c.r.PathValue("template")} }

// draft is a template that has builds under way. They share their uploads, whose route names no build.
type draft struct {
	builds  int
	uploads map[string]*upload
}

type build struct {
	id    string
	key   draftKey
	names []templateName
	size  size
	log   buildLog
	// timer ends the wait for its start, and later forgets it. It is under builds.mu.
	timer *time.Timer
}

// checkRoom fails if one project, or all, would have too much of something. It needs b.mu.
func (b *builds) checkRoom(project, what string, more, limit int64, used func(*draft) int64) error {
	own, all := more, more
	for key, d := range b.drafts {
		if all += used(d); key.project == project {
			own += used(d)
		}
	}
	if own > limit || all > limit*projectsWorth {
		return api.Errorf(api.CodeQuotaExceeded, "there is no room for more %s: a project may have %d, and the server %d", what, limit, limit*projectsWorth)
	}
	return nil
}

func (b *builds) add(next *build) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkRoom(next.key.project, "builds under way", 1, maxBuilds, func(d *draft) int64 { return int64(d.builds) }); err != nil {
		return err
	}
	if b.byID == nil {
		b.byID, b.drafts = map[string]*build{}, map[draftKey]*draft{}
	}
	if b.drafts[next.key] == nil {
		b.drafts[next.key] = &draft{uploads: map[string]*upload{}}
	}
	b.drafts[next.key].builds++
	b.byID[next.id] = next
	next.timer = time.AfterFunc(waitLimit, func() {
		if next.log.begin() {
			b.finish(next, &reason{Message: "the build was not started within " + waitLimit.String()})
		}
	})
	return nil
}

// find returns nil for a build of another project or template.
func (b *builds) find(key draftKey, id string) *build {
	b.mu.Lock()
	defer b.mu.Unlock()
	if found := b.byID[id]; found != nil && found.key == key {
		return found
	}
	return nil
}

// finish is called once for each build, with nil for a success.
func (b *builds) finish(done *build, why *reason) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.drafts[done.key]
	if d.builds--; d.builds == 0 {
		delete(b.drafts, done.key)
		for _, u := range d.uploads {
			u.file.Load().Close() // which does nothing to nil
		}
	}
	done.log.end(why)
	done.timer.Stop()
	done.timer = time.AfterFunc(keptFor, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.forget(done)
	})
	if b.finished = append(b.finished, done); len(b.finished) > maxFinishedBuilds {
		b.forget(b.finished[0])
	}
}

// forget needs b.mu.
func (b *builds) forget(old *build) {
	old.timer.Stop()
	delete(b.byID, old.id)
	b.finished = slices.DeleteFunc(b.finished, func(other *build) bool { return other == old })
}

func noDraft(key draftKey) error {
	return refuse(http.StatusNotFound, "the template %.200q has no build under way", key.template)
}

func (b *builds) expectUpload(key draftKey, hash string) (*upload, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.drafts[key]
	if d == nil {
		return nil, noDraft(key)
	}
	if d.uploads[hash] == nil {
		if err := b.checkRoom(key.project, "uploads", 1, maxUploads, func(d *draft) int64 { return int64(len(d.uploads)) }); err != nil {
			return nil, err
		}
		d.uploads[hash] = &upload{writing: make(chan struct{}, 1)}
	}
	return d.uploads[hash], nil
}

func (b *builds) reserve(key draftKey, u *upload, bytes int64) error {
	if bytes > maxUploadBytes {
		return api.Errorf(api.CodeTooLarge, "the upload has %d bytes; the limit is %d", bytes, int64(maxUploadBytes))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.checkRoom(key.project, "uploaded bytes", bytes, maxUploadBytes, func(d *draft) (sum int64) {
		for _, u := range d.uploads {
			sum += u.bytes
		}
		return sum
	})
	if err == nil {
		u.bytes = bytes
	}
	return err
}

// settle takes over an upload's file. It keeps it unless there is an error, or the builds have ended meanwhile.
func (b *builds) settle(key draftKey, hash string, u *upload, file *os.File, err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if d := b.drafts[key]; err == nil && (d == nil || d.uploads[hash] != u) {
		err = noDraft(key)
	}
	if err != nil {
		u.bytes = 0
		file.Close()
		return err
	}
	u.file.Store(file)
	return nil
}

// uploaded returns nil unless an upload is whole. A build of the template is under way.
func (b *builds) uploaded(key draftKey, hash string) *upload {
	b.mu.Lock()
	defer b.mu.Unlock()
	if u := b.drafts[key].uploads[hash]; u != nil && u.file.Load() != nil {
		return u
	}
	return nil
}
