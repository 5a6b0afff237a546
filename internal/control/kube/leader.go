package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// LeaderLease is the name of the Lease whose holder runs the background controllers.
const LeaderLease = "sandlot-leader"

const (
	// A leader that has not renewed for resignAfter stops. The others wait for leaderLeaseLife.
	resignAfter     = 7 * time.Second
	leaderLeaseLife = 10 * time.Second
	campaignPause   = time.Second
)

type candidate struct {
	cluster *Cluster
	name    string
	last    sighting
	trouble outage
}

// Campaign calls lead whenever this process holds the leader's Lease, with a context that ends before another can take that.
// No other candidate may have the name.
func (c *Cluster) Campaign(name string, lead func(context.Context)) {
	me := &candidate{cluster: c, name: name, trouble: outage{log: c.log.With("lease", LeaderLease)}}
	c.busy.Go(func() {
		for more := true; more; more = wait(c.closing, campaignPause) {
			if began := time.Now(); me.claim(c.closing, name) {
				me.serve(began, lead)
			}
		}
	})
}

// serve is one term.
func (me *candidate) serve(began time.Time, lead func(context.Context)) {
	ctx, resign := context.WithCancel(me.cluster.closing)
	defer resign()
	deadline := time.AfterFunc(time.Until(began.Add(resignAfter)), resign)
	defer deadline.Stop()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		lead(ctx)
	}()
	for wait(ctx, campaignPause) {
		if began = time.Now(); me.claim(ctx, me.name) {
			deadline.Reset(time.Until(began.Add(resignAfter)))
		} else if !me.trouble.failing {
			resign() // another has it
		}
	}
	<-ended
	if me.cluster.closing.Err() != nil {
		handover, cancel := context.WithTimeout(context.Background(), callLimit)
		defer cancel()
		if !me.claim(handover, "") {
			me.claim(handover, "") // a renewal that was cut short may have come between its read and its write
		}
	}
}

// claim writes a holder into the Lease if that is ours, free or expired, and reports whether it has.
func (me *candidate) claim(ctx context.Context, holder string) bool {
	c, l := me.cluster, lease{header: leases.header(LeaderLease)}
	err := send(ctx, c.at(c.client.Get(), leases).Name(LeaderLease), nil, &l)
	switch {
	case apierrors.IsNotFound(err):
		l.Spec = heldBy(holder, leaderLeaseLife)
		err = c.create(ctx, leases, l)
	case err != nil:
	case l.Spec.Holder != "" && l.Spec.Holder != me.name && !me.last.hasExpired(l):
		me.trouble.note(nil)
		return false
	default:
		// The version that was read goes with it, so that of two rivals one fails.
		l.Spec = heldBy(holder, leaderLeaseLife)
		err = send(ctx, c.at(c.client.Put(), leases).Name(LeaderLease).SetHeader("Content-Type", runtime.ContentTypeJSON), l, nil)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		me.trouble.note(nil)
		return false
	}
	me.trouble.note(err)
	return err == nil
}
