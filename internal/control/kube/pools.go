package kube

import (
	"context"
	"math"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandlot-rl/sandlot/internal/control/scaling"
)

type pool struct {
	header
	Spec struct {
		MinNodes      int `json:"minNodes"`
		MaxNodes      int `json:"maxNodes"`
		TargetPercent int `json:"targetPercent"`
		MaxWarm       int `json:"maxWarm"`
	} `json:"spec"`
}

type poolStatus struct {
	DesiredNodes int        `json:"desiredNodes"`
	Nodes        int        `json:"nodes"`
	Sandboxes    int        `json:"sandboxes"`
	Demand       float64    `json:"demand"`
	Forecast     float64    `json:"forecast"`
	Model        string     `json:"model,omitempty"`
	WarmPerNode  int        `json:"warmPerNode"`
	Draining     []poolNode `json:"draining,omitempty"`
	Empty        []poolNode `json:"empty,omitempty"`
	UpdatedAt    meta.Time  `json:"updatedAt"`
}

type poolNode struct {
	ID      string `json:"id"`
	Machine string `json:"machine,omitempty"`
}

// forecast keeps a scaler's state out of the Pool, which people read.
type forecast struct {
	header
	State []byte `json:"state"`
}

// poolStore is a scaling.Store.
type poolStore struct {
	cluster *Cluster
	pools   *mirror[pool]
	nodes   *Nodes
}

// Pools returns the pools of those nodes, once it has read them.
func (n *Nodes) Pools(ctx context.Context) (_ scaling.Store, err error) {
	s := &poolStore{cluster: n.leases.cluster, nodes: n}
	if s.pools, err = follow[pool](ctx, s.cluster, pools, ""); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *poolStore) Pools() map[string]scaling.Pool {
	all, _ := s.pools.all()
	settings := make(map[string]scaling.Pool, len(all))
	for name, p := range all {
		settings[name] = scaling.Pool{Min: p.Spec.MinNodes, Max: p.Spec.MaxNodes, Target: float64(p.Spec.TargetPercent) / 100, MaxWarm: p.Spec.MaxWarm}
	}
	return settings
}

func (s *poolStore) Load(ctx context.Context, name string) ([]byte, error) {
	if _, exists := s.pools.get(name); !exists {
		return nil, nil
	}
	var stored forecast
	if err := send(ctx, s.cluster.at(s.cluster.client.Get(), forecasts).Name(name), nil, &stored); !apierrors.IsNotFound(err) {
		return stored.State, err
	}
	return nil, nil
}

func (s *poolStore) Save(ctx context.Context, name string, state []byte) error {
	p, exists := s.pools.get(name)
	if !exists {
		return nil
	}
	stored := forecast{forecasts.header(name), state}
	stored.Metadata.OwnerReferences = pools.owner(p.header)
	return s.cluster.apply(ctx, forecasts, stored)
}

func (s *poolStore) Publish(ctx context.Context, name string, r scaling.Report) error {
	if _, exists := s.pools.get(name); !exists {
		return nil
	}
	hundredths := func(x float64) float64 { return math.Round(x*100) / 100 }
	return s.cluster.replace(ctx, pools, name, "status", poolStatus{
		DesiredNodes: r.Desired, Nodes: r.Nodes, Sandboxes: r.Sandboxes, Demand: hundredths(r.Demand), Forecast: hundredths(r.Forecast),
		Model: r.Model, WarmPerNode: r.Warm, Draining: s.describe(r.Drain), Empty: s.describe(r.Empty), UpdatedAt: meta.Now(),
	}, nil, "status")
}

func (s *poolStore) describe(nodeIDs []string) (nodes []poolNode) {
	for _, id := range nodeIDs {
		l, _ := s.nodes.leases.get(nodeLeasePrefix + id)
		nodes = append(nodes, poolNode{id, l.Metadata.Annotations[machineAnnotation]})
	}
	return nodes
}
