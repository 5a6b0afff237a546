package api

import "time"

// NodeState says whether a node answers its gateway.
type NodeState string

// The states of a node.
const (
	NodeUp   NodeState = "up"
	NodeDown NodeState = "down"
	// NodeLost has been down for so long that its sandboxes are given up.
	NodeLost NodeState = "lost"
)

// Node is one machine of a cluster. The figures of one that is not up are the last that it gave.
type Node struct {
	ID        string    `json:"id,omitempty" doc:"Absent if the address has never answered."`
	Address   string    `json:"address,omitempty" doc:"Where the gateway reaches it."`
	State     NodeState `json:"state" enum:"up,down,lost"`
	DownSince time.Time `json:"down_since,omitzero"`
	Detail    string    `json:"detail,omitempty" doc:"Why it is not up."`
	Draining  bool      `json:"draining,omitempty" doc:"It takes no new sandboxes, and is being emptied."`

	Version  string            `json:"version,omitempty"`
	Runtimes []string          `json:"runtimes,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`

	Sandboxes       int     `json:"sandboxes"`
	CPUs            int     `json:"cpus"`
	CPUsUsed        float64 `json:"cpus_used"`
	MemoryBytes     int64   `json:"memory_bytes" doc:"What admission may fill."`
	MemoryUsedBytes int64   `json:"memory_used_bytes"`
}

// NodeList is a gateway's nodes in order of address, or a node alone.
type NodeList struct {
	Nodes []Node `json:"nodes"`
}

// MetricsRequest selects series.
type MetricsRequest struct {
	// NoSandboxes leaves out each sandbox's own, which are most of a busy node's and slow to read.
	NoSandboxes bool
}
