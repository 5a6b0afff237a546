package link

import (
	"context"
	"encoding/json"
	"sync"
	"time"
)

// BoardRoute is how a cluster's gateways know of each other: each posts at one node, and reads the others' postings.
const BoardRoute Route[Posting, []Posting] = "board"

// Posting replaces its replica's last.
type Posting struct {
	Replica string `json:"replica"`
	// Address is where it takes the link. It is empty for one that takes none, or has stopped.
	Address string `json:"address,omitempty"`
	// Queue summarises what waits there, if anything does, and Nodes then has the IDs of those that it reaches.
	Queue json.RawMessage `json:"queue,omitempty"`
	Nodes []string        `json:"nodes,omitempty"`
	// For is how long it stays. The board sets Age.
	For time.Duration `json:"for"`
	Age time.Duration `json:"age,omitempty"`

	postedAt time.Time
}

type board struct {
	mu       sync.Mutex
	postings map[string]Posting
}

func (b *board) post(_ context.Context, own Posting) (*[]Posting, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.postings == nil {
		b.postings = map[string]Posting{}
	}
	own.postedAt = time.Now()
	b.postings[own.Replica] = own
	others := []Posting{}
	for replica, p := range b.postings {
		if p.Age = own.postedAt.Sub(p.postedAt); p.Age > p.For {
			delete(b.postings, replica)
		} else if replica != own.Replica {
			others = append(others, p)
		}
	}
	return &others, nil
}
