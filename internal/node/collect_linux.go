package node

import (
	"context"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// A guest keeps the result of a command with a key until the node has stored it and says so. That is
// what carries a command across the node's death.

// ackDelay is how long an acknowledgement waits for the next command to travel with.
const ackDelay = time.Second

type pendingAcks struct {
	mu   sync.Mutex
	keys []string
}

func (p *pendingAcks) take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	keys := p.keys
	p.keys = nil
	return keys
}

// keepCommand is how a command's result is stored.
func (n *Node) keepCommand(id string, c call) keeping {
	return keeping{sandbox: id, kept: func() { n.acknowledge(id, c) }}
}

func (n *Node) acknowledge(id string, c call) {
	found, err := n.find(id)
	if err != nil {
		return
	}
	s := found.current.Load()
	if s.guest == nil {
		return
	}
	s.acks.mu.Lock()
	defer s.acks.mu.Unlock()
	if s.acks.keys = append(s.acks.keys, string(c)); len(s.acks.keys) > 1 {
		return
	}
	time.AfterFunc(ackDelay, func() {
		if keys := s.acks.take(); len(keys) > 0 {
			_ = s.guest.Call(n.closing, &wire.Acknowledge{Keys: keys}, nil) // one that is lost, the next node repeats
		}
	})
}

// resumeCommands takes over the commands of a guest that was adopted or restored.
func (n *Node) resumeCommands(s *generation) {
	ctx, cancel := context.WithTimeout(n.closing, guestAnswerLimit)
	defer cancel()
	commands, err := s.guest.ListCommands(ctx)
	for _, info := range commands {
		n.collectLater(s, info)
	}
	if err != nil && n.closing.Err() == nil {
		s.guest.Close() // without its list of commands, one could run twice
	}
}

// collectLater records and stores a command's result when it comes. From now on, a repeat of its key waits for that.
func (n *Node) collectLater(s *generation, info wire.CommandInfo) {
	c := call(info.Key)
	if info.Acknowledged || len(c) != 2*digestSize {
		return
	}
	impatient, giveUp := context.WithCancel(context.Background())
	giveUp()
	end, err := n.flights.begin(impatient, c)
	if err != nil {
		return // another is at it
	}
	if !info.Background {
		s.operations.Add(1)
	}
	go func() {
		defer end()
		if !info.Background {
			defer s.done()
		}
		// Its failure is in the trajectory, and a repeat meets it again.
		_, _ = settle(n, c, n.keepCommand(s.id, c), func() (*api.ExecResult, error) {
			return n.follow(context.Background(), s, &wire.Collect{Key: info.Key}, &outputSink{limit: api.MaxOutputBytes, execID: info.ID}, 0)
		})
	}()
}
