package drill

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

type create struct {
	began time.Time
	took  time.Duration
	err   error
}

// judge sums up the creates that began during a fault.
func (r *Report) judge(fault string, struck time.Time, creates []create, limit time.Duration) Outcome {
	outcome := Outcome{Fault: fault, Creates: len(creates)}
	var times, ends []time.Duration
	var failure error
	for _, c := range creates {
		if failure = cmp.Or(failure, c.err); c.err == nil {
			times, ends = append(times, c.took), append(ends, c.began.Sub(struck)+c.took)
		}
	}
	if outcome.Failed = len(creates) - len(times); outcome.Failed > 0 || len(times) == 0 {
		r.fail("%s: %d of %d creates succeeded: %v", fault, len(times), len(creates), failure)
	}
	if len(times) == 0 {
		return outcome
	}
	slices.Sort(times)
	first, slowest := slices.Min(ends), times[len(times)-1]
	outcome.FirstMS, outcome.MedianMS, outcome.SlowestMS = first.Milliseconds(), times[len(times)/2].Milliseconds(), slowest.Milliseconds()
	if limit > 0 && max(first, slowest) > limit {
		r.fail("%s: a create took %v, and the limit is %v", fault, max(first, slowest).Round(time.Millisecond), limit)
	}
	return outcome
}

// ledger is what the cluster has told the load.
type ledger struct {
	sandboxes, interrupted int
	acknowledged           []string // the commands' tokens
	undestroyed            []string
	wrong                  []error
}

func (l *ledger) note(token string, result *api.ExecResult, err error) {
	problem, isTyped := errors.AsType[*api.Error](err)
	switch {
	case err == nil && result.OK() && result.Stdout == token+"\n":
		l.acknowledged = append(l.acknowledged, token)
	case isTyped && problem.Blame == api.BlamePlatform, err == nil && result.Fault != nil && result.Fault.Blame == api.BlamePlatform:
		l.interrupted++
	case err != nil:
		l.wrong = append(l.wrong, fmt.Errorf("a command failed, and not with the platform's blame: %w", err))
	default:
		l.wrong = append(l.wrong, fmt.Errorf("a command gave %+v", *result))
	}
}

// audit compares it with the witness's log.
func (l *ledger) audit(witnessed string, r *Report) {
	r.Sandboxes, r.Commands, r.Interrupted = l.sandboxes, len(l.acknowledged), l.interrupted
	runs := map[string]int{}
	for token := range strings.FieldsSeq(witnessed) {
		if runs[token]++; runs[token] == 2 {
			r.RunTwice++
		}
	}
	if r.RunTwice > 0 {
		r.fail("%d commands ran twice", r.RunTwice)
	}
	if unseen := slices.DeleteFunc(slices.Clone(l.acknowledged), func(token string) bool { return runs[token] > 0 }); len(unseen) > 0 {
		r.fail("%d acknowledged commands never ran", len(unseen))
	}
	if len(l.wrong) > 0 {
		r.fail("%d calls went wrong, first %v", len(l.wrong), l.wrong[0])
	}
}
