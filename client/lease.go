package client

import (
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

const (
	renewalsPerLease = 3
	minRenewalPeriod = 10 * time.Millisecond
	// A renewal gets at least this long, however short the lease.
	minRenewalTimeout = time.Second
)

// JobLease keeps a job alive from this process. If the process dies, the job's sandboxes go, or are parked.
type JobLease struct {
	client      *Client
	name, owner string
	stop        context.CancelFunc
	done        chan struct{}
	err         error // set before done is closed
}

// KeepJob opens a job and renews it in the background, at a third of its lease, until Close or
// Abandon. ctx bounds only the opening.
//
// A job that parks is taken over from whoever has it. All of the Client's calls then act as its owner,
// and those that concern the job fail with [api.CodeJobFenced] once another has opened it.
func (c *Client) KeepJob(ctx context.Context, req api.JobRequest) (*JobLease, error) {
	c.owners.Delete(req.Name)
	job, err := c.OpenJob(ctx, req)
	if err != nil {
		return nil, err
	}
	if job.Owner != "" {
		c.owners.Store(job.Name, job.Owner)
	}
	renewing, stop := context.WithCancel(api.WithOwner(withoutKey(context.WithoutCancel(ctx)), job.Owner))
	l := &JobLease{client: c, name: job.Name, owner: job.Owner, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		l.err = l.renew(renewing, job)
	}()
	return l, nil
}

// renew returns nil when ctx ends, or else why the lease is lost.
func (l *JobLease) renew(ctx context.Context, job *api.Job) error {
	for renewed, tried := time.Now(), time.Now(); ; {
		lease := duration.FromSeconds(job.LeaseSeconds)
		period := max(lease/renewalsPerLease, minRenewalPeriod)
		select {
		case <-time.After(period - time.Since(tried)):
		case <-ctx.Done():
			return nil
		}
		tried = time.Now()
		// Bounded, so that a connection that hangs does not use up the lease.
		attempt, cancel := context.WithTimeout(ctx, max(period, minRenewalTimeout))
		latest, err := l.client.RenewJob(attempt, l.name)
		cancel()
		typed, _ := errors.AsType[*api.Error](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			job, renewed = latest, time.Now()
		case !typed.Retryable && typed.Code != api.CodeCancelled:
			return err
		// A node that was down meanwhile may still hold the job, so it gets the usual time to say so.
		case time.Since(renewed) > lease+duration.FromSeconds(job.ParkSeconds)+l.client.retryFor:
			return api.Errorf(api.CodeUnavailable, "job %s was not renewed in time: %s", l.name, typed.Detail)
		}
	}
}

// Name returns the job's name, for [api.CreateRequest.Job].
func (l *JobLease) Name() string { return l.name }

// Parks reports whether the job's sandboxes outlast a lapse of its lease.
func (l *JobLease) Parks() bool { return l.owner != "" }

// Done is closed when the renewing has stopped: the lease is lost, closed or abandoned.
func (l *JobLease) Done() <-chan struct{} { return l.done }

// Err says why the lease was lost. It is nil while the lease is held, and after Close or Abandon of
// one that was.
func (l *JobLease) Err() error {
	select {
	case <-l.done:
		return l.err
	default:
		return nil
	}
}

// Abandon stops the renewing. The job lasts until its lease lapses, unless another process keeps it.
func (l *JobLease) Abandon() {
	l.stop()
	<-l.done
}

// Close stops the renewing, ends the job and destroys its sandboxes, unless another has taken it over.
func (l *JobLease) Close(ctx context.Context) error {
	l.Abandon()
	_, err := l.client.DeleteJob(api.WithOwner(ctx, l.owner), l.name)
	if api.CodeOf(err) == api.CodeJobFenced {
		return nil
	}
	l.client.owners.CompareAndDelete(l.name, l.owner)
	return err
}
