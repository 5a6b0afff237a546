// Package deploy holds the Helm chart, for the cluster that `sandlot drill` starts.
package deploy

import "embed"

// Chart has the chart in its directory chart.
//
//go:embed all:chart
var Chart embed.FS
