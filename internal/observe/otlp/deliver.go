package otlp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
)

const (
	tracesPath = "/v1/traces"
	logsPath   = "/v1/logs"

	maxWaiting   = 1 << 15
	maxBatch     = 512
	sendInterval = time.Second
	maxPause     = 30 * time.Second
)

// queue drops what it has no room for, so that a slow receiver slows no sandbox.
type queue[T any] struct {
	full chan struct{} // says that a whole batch waits

	mu      sync.Mutex
	items   []T
	dropped int
}

func (q *queue[T]) add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) >= maxWaiting {
		q.dropped++
	} else if q.items = append(q.items, item); len(q.items) == maxBatch {
		select {
		case q.full <- struct{}{}:
		default:
		}
	}
}

func (q *queue[T]) take() (items []T, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items, dropped, q.items, q.dropped = q.items, q.dropped, nil, 0
	return items, dropped
}

// deliver empties a queue until the Exporter closes.
func deliver[T any](ctx context.Context, e *Exporter, q *queue[T], path string, encode func([]T) proto.Message) {
	ticker := time.NewTicker(sendInterval)
	defer ticker.Stop()
	s := &sender{Exporter: e, url: e.endpoint + path}
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-q.full:
		case <-e.closing:
			last = true
		}
		items, dropped := q.take()
		s.lost += dropped
		for batch := range slices.Chunk(items, maxBatch) {
			s.send(ctx, encode(batch), len(batch))
		}
	}
}

// sender logs the start and the end of trouble, and nothing between.
type sender struct {
	*Exporter
	url     string
	failing bool
	lost    int
}

// send tries again for as long as the failure may pass, or until the Exporter closes.
func (s *sender) send(ctx context.Context, message proto.Message, count int) {
	for pause := sendInterval; ; pause = min(2*pause, maxPause) {
		retryable, asked, err := s.post(ctx, message)
		if err == nil {
			if s.failing || s.lost > 0 {
				s.log.Warn("exporting again", "url", s.url, "lost", s.lost)
			}
			s.failing, s.lost = false, 0
			return
		}
		if !s.failing {
			s.failing = true
			s.log.Warn("cannot export to the OpenTelemetry receiver", "url", s.url, "error", err)
		}
		if retryable {
			select {
			case <-time.After(min(max(pause, asked), maxPause)):
				continue
			case <-s.closing:
			}
		}
		s.lost += count
		return
	}
}

var retryableStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// post also returns the pause that the receiver has asked for.
func (s *sender) post(ctx context.Context, message proto.Message) (retryable bool, asked time.Duration, _ error) {
	body, err := proto.Marshal(message)
	if err != nil {
		return false, 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return false, 0, err
	}
	for name, value := range s.headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/x-protobuf")
	reply, err := s.client.Do(req)
	if err != nil {
		return true, 0, err
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // so that the connection serves again
	if reply.StatusCode/100 == 2 {
		return false, 0, nil
	}
	seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16) // else it has asked for none
	return slices.Contains(retryableStatuses, reply.StatusCode), time.Duration(seconds) * time.Second, fmt.Errorf("it answered %d", reply.StatusCode)
}
