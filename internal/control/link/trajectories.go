package link

import "github.com/sandlot-rl/sandlot/api"

// ShippedEventsRoute reads a page of what another node has shipped to the tier repository.
const ShippedEventsRoute Route[ShippedEventsRequest, api.EventList] = "shipped-events"

// ShippedEventsRequest has the cursor and the limit of an api.EventsRequest.
type ShippedEventsRequest struct {
	NodeID    string `json:"node_id"`
	SandboxID string `json:"sandbox_id"`
	Cursor    string `json:"cursor,omitempty"`
	Limit     int    `json:"limit,omitempty"`
}
