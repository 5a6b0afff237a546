// Package deploy holds the Helm chart, for the cluster that `sandlot drill` starts, and the image, for `sandlot up`.
package deploy

import "embed"

// Chart has the chart in its directory chart.
//
//go:embed all:chart
var Chart embed.FS

// Dockerfile builds a node's image from the two programs.
//
//go:embed Dockerfile
var Dockerfile string
