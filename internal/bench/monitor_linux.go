package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func (r *rig) startMonitoredNode(ctx context.Context) error {
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	info, err := r.node.Info(ctx)
	if err == nil && info.Monitoring != "on" {
		err = errors.New("monitoring is " + info.Monitoring)
	}
	return err
}

// compile builds many small files, so that it is mostly the starts and opens that monitoring sees.
const compile = `mkdir -p /c && cd /c && for i in $(seq 30); do
	printf '#include <stdio.h>\n#include <stdlib.h>\n#include <pthread.h>\nint f%d(int n) { return printf("%%d", n * rand()); }\n' $i > f$i.c
done && gcc -O2 -shared -fPIC -o lib.so f*.c`

// measureMonitoring takes many short rounds, as a shared host's speed drifts within seconds by more than monitoring costs.
func measureMonitoring(ctx context.Context, r *rig, result *Result) error {
	defer func() { r.nodeFlags = nil }()
	rounds, length := max(1, r.PeerSamples), max(r.Duration/60, 100*time.Millisecond)
	var slower, fewer []float64
	for round := range rounds {
		var took, rate [2]float64 // on, off
		for turn := range 2 {
			off := (round + turn) % 2
			start := r.startMonitoredNode
			if r.nodeFlags = nil; off == 1 {
				r.nodeFlags, start = []string{"--monitor=false"}, r.startWarmNode
			}
			if err := start(ctx); err != nil {
				return err
			}
			id, err := r.launch(ctx)
			if err != nil {
				return err
			}
			compiles, err := sample(ctx, 1, operation(func(ctx context.Context) error { return r.exec(ctx, id, api.ExecRequest{Command: compile}) }).timed)
			if err != nil {
				return fmt.Errorf("compile with gcc: %w", err)
			}
			l, err := runLoad(ctx, r.Concurrency[0], r.lifecycle, lasting(length))
			if err := errors.Join(err, l.firstError); err != nil {
				return err
			}
			took[off], rate[off] = compiles.percentile(50), l.rate()
		}
		slower, fewer = append(slower, 100*(took[0]/took[1]-1)), append(fewer, 100*(1-rate[0]/rate[1]))
	}
	slices.Sort(slower)
	slices.Sort(fewer)
	result.add(figure("added to a compile, median", slower[rounds/2], "%").atMost(5), figure("taken from the lifecycle rate, median", fewer[rounds/2], "%").atMost(5))
	result.note("%d rounds, each a node with and one without. Each compiles 30 small C files, then runs lifecycles for %v.", rounds, length.Round(time.Millisecond))
	if low, high, ok := medianInterval(rounds); ok {
		result.note("With 95%% confidence the medians lie within %.1f to %.1f%%, and %.1f to %.1f%%.", slower[low], slower[high], fewer[low], fewer[high])
	}
	return nil
}
