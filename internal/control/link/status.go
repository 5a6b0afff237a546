package link

import (
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// The labels of a node that placement and scaling know.
const (
	ZoneLabel = "zone"
	RackLabel = "rack"
	PoolLabel = "pool"
)

// StatusRoute is what each gateway polls.
const StatusRoute Route[StatusRequest, Status] = "status"

// StatusRequest also tells the node of the cluster.
type StatusRequest struct {
	View View `json:"view,omitzero"`
	// ImagesDigest is that of the last Status. If it still holds, the reply leaves Images out.
	ImagesDigest string `json:"images_digest,omitempty"`
	// EndedCount is that of the last Status, whose Ended the reply leaves out.
	EndedCount uint64 `json:"ended_count,omitempty"`
}

// Status is a node as it is now.
type Status struct {
	api.NodeInfo
	// Run changes when the node's process does, and its claims are gone.
	Run      string            `json:"run"`
	Uptime   time.Duration     `json:"uptime"` // of that Run
	Labels   map[string]string `json:"labels,omitempty"`
	Draining bool              `json:"draining,omitempty"`

	// MemoryBytes is what admission may fill, MemoryUsedBytes what it has measured, and MemoryRequestedBytes the sum of the limits.
	MemoryBytes          int64   `json:"memory_bytes"`
	MemoryUsedBytes      int64   `json:"memory_used_bytes"`
	MemoryRequestedBytes int64   `json:"memory_requested_bytes"`
	Overcommit           float64 `json:"overcommit,omitempty"`
	CPUsUsed             float64 `json:"cpus_used"`
	CPUsRequested        float64 `json:"cpus_requested"`
	MaxSandboxes         int     `json:"max_sandboxes"`

	// Created counts the creates that this Run has begun.
	Created uint64 `json:"created"`

	// Images has the ID of each image on the node's disk, by name.
	Images       map[string]string `json:"images,omitempty"`
	ImagesDigest string            `json:"images_digest"`
	// Catalog is how far the node's catalog is.
	Catalog catalog.State `json:"catalog"`
	// Projects has what each uses, by ID, and Jobs how many sandboxes each has.
	Projects map[string]api.Quota `json:"projects,omitempty"`
	Jobs     map[string]int       `json:"jobs,omitempty"`
	// JobPriorities has those that are not zero.
	JobPriorities map[string]int `json:"job_priorities,omitempty"`
	// Access is the state of its table of the gateways' projects and keys.
	Access catalog.State `json:"access,omitzero"`

	// BestEffortBytes is what best effort may use beyond MemoryBytes, and BestEffortRequestedBytes its part of MemoryRequestedBytes.
	BestEffortBytes          int64 `json:"best_effort_bytes,omitempty"`
	BestEffortRequestedBytes int64 `json:"best_effort_requested_bytes,omitempty"`

	// Ended has the last of a sample of sandboxes that have ended, which has had EndedCount in this Run.
	Ended      []Ended `json:"ended,omitempty"`
	EndedCount uint64  `json:"ended_count,omitempty"`
	// CRIU says that it has the program. Fenced has the IDs, in order, of the nodes that have yet to learn of a restore.
	CRIU   bool     `json:"criu,omitempty"`
	Fenced []string `json:"fenced,omitempty"`

	// Unsteady is that of the node's Roster.
	Unsteady []string `json:"unsteady,omitempty"`
}

// Node returns what the API shows of a node that is up.
func (s *Status) Node() api.Node {
	return api.Node{
		ID: s.ID, State: api.NodeUp, Draining: s.Draining, Version: s.Version, Runtimes: s.Runtimes, Labels: s.Labels,
		Sandboxes: s.Sandboxes, CPUs: s.CPUs, CPUsUsed: s.CPUsUsed, MemoryBytes: s.MemoryBytes, MemoryUsedBytes: s.MemoryUsedBytes,
	}
}

// Ended is what a sandbox asked for, and what it used: its peak of memory, and its mean of CPUs.
type Ended struct {
	Image           string  `json:"image"`
	MemoryBytes     int64   `json:"memory_bytes"`
	CPUs            float64 `json:"cpus"`
	MemoryUsedBytes int64   `json:"memory_used_bytes"`
	CPUsUsed        float64 `json:"cpus_used"`
}

// HandleStatus adds StatusRoute, and fills in what the link itself knows.
func (s *Server) HandleStatus(status func(context.Context) (*Status, error)) {
	StatusRoute.Handle(s, func(ctx context.Context, req StatusRequest) (*Status, error) {
		now, err := status(ctx)
		if err != nil {
			return nil, err
		}
		req.View.Claiming = req.View.Claiming || s.claims.inUse()
		s.Roster.Observe(req.View)
		s.relay.deliver(s.Identity, req.View.Nodes)
		if fresh := now.EndedCount - req.EndedCount; fresh < uint64(len(now.Ended)) {
			now.Ended = now.Ended[uint64(len(now.Ended))-fresh:]
		}
		now.Run, now.Uptime, now.Unsteady = s.claims.run, time.Since(s.started), s.Roster.Unsteady()
		if now.ImagesDigest = digestOf(now.Images); now.ImagesDigest == req.ImagesDigest {
			now.Images = nil
		}
		return now, nil
	})
}

func digestOf(images map[string]string) string {
	var sum uint64
	for name, id := range images {
		sum += hashOf(name + " " + id)
	}
	return fmt.Sprintf("%x", sum)
}

// hashOf is the same in every process.
func hashOf(text string) uint64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, text) // it never fails
	return mix(hash.Sum64())
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Rank is rendezvous hashing: a key belongs to the node for which it is highest.
func Rank(key, nodeID string) uint64 { return mix(hashOf(key) ^ hashOf(nodeID)) }
