package api

import "time"

// AlertState says whether an alert's condition holds.
type AlertState string

// The states of an alert.
const (
	AlertOK AlertState = "ok"
	// AlertPending has not yet held for as long as its rule asks.
	AlertPending AlertState = "pending"
	AlertFiring  AlertState = "firing"
)

// Alert is one rule as it stands on one node.
type Alert struct {
	Name      string     `json:"name"`
	State     AlertState `json:"state" enum:"ok,pending,firing"`
	Severity  string     `json:"severity" enum:"warning,critical"`
	Summary   string     `json:"summary" doc:"What it means when it fires."`
	Node      string     `json:"node" doc:"The node's ID, or the address of one that has never answered."`
	Value     float64    `json:"value" doc:"0 if there was nothing to measure."`
	Threshold float64    `json:"threshold" doc:"The condition is that the value is over this."`
	Since     time.Time  `json:"since,omitzero" doc:"When the condition began to hold."`
}

// AlertList has every rule, node by node.
type AlertList struct {
	Alerts []Alert `json:"alerts"`
}
