package alert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
)

const fileHead = `# Written by "sandlot alerts --rules".
groups:
  - name: sandlot
    interval: %s
    rules:
`

const fileRule = `      - alert: %s
        expr: %s > %v
        for: %s
        labels:
          severity: %s
        annotations:
          summary: %s
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%%.3g" $value }}.'
`

// PrometheusRules returns every rule as a file for Prometheus's rule_files.
func PrometheusRules() string {
	var file strings.Builder
	fmt.Fprintf(&file, fileHead, model.Duration(Interval))
	for _, r := range append(slices.Clip(NodeRules), NodeDown) {
		fmt.Fprintf(&file, fileRule, r.name, r.measure.promQL, r.threshold, model.Duration(r.lasting), r.severity, r.summary)
	}
	return file.String()
}
