package eval

import (
	"bytes"
	_ "embed" // for the page's head
	"fmt"
	"html"
	"maps"
	"slices"
	"strconv"
)

//go:embed reporthead.html
var reportHead string

// FormatReward takes nil for none.
func FormatReward(reward *float64) string {
	if reward == nil {
		return "none"
	}
	return strconv.FormatFloat(*reward, 'g', 4, 64)
}

// page stands in for html/template, whose reflection makes the linker keep 6 MB more of the program.
type page struct{ bytes.Buffer }

// add escapes each value, which markup takes with %s, as text or within an attribute's quotes.
func (p *page) add(markup string, values ...any) {
	escaped := make([]any, len(values))
	for i, value := range values {
		escaped[i] = html.EscapeString(fmt.Sprint(value))
	}
	fmt.Fprintf(p, markup+"\n", escaped...)
}

// Report returns one HTML page, which loads nothing and runs nothing.
func (s *Summary) Report() []byte {
	p := new(page)
	p.WriteString(reportHead)
	p.add(`<title>%s: Sandlot evaluation</title><h1>%[1]s</h1>`, s.Agent)
	p.add(`<p class="dim">Tasks: %s. Rollouts: %s, of which %s count and %s passed. Timed out: %s. Replaced: %s.</p>`,
		len(s.Tasks), s.Rollouts, s.Counted, s.Passed, s.TimedOut, s.Replaced)
	p.add(`<dl><div><dt>mean reward</dt><dd>%s</dd></div>`, FormatReward(s.MeanReward))
	for _, pass := range s.PassAtK {
		p.add(`<div><dt>pass@%s%s</dt><dd>%s</dd></div>`, pass.K, pass.Scope(s), fmt.Sprintf("%.3f", pass.Value))
	}
	p.add(`</dl>`)
	if len(s.Failures) > 0 {
		p.add(`<h2>Rollouts with no reward</h2><table><tr><th>cause<th>blame<th>rollouts<th>in the scores<th>example`)
		for _, f := range s.Failures {
			p.add(`<tr><td>%s<td>%s<td>%s<td>%s<td>%s`, f.Code, f.Blame, f.Count, f.Treatment(), f.Example)
		}
		p.add(`</table>`)
	}
	if len(s.Findings) > 0 {
		p.add(`<h2>Findings</h2><table><tr><th>rule<th>rollouts`)
		for _, rule := range slices.Sorted(maps.Keys(s.Findings)) {
			p.add(`<tr><td>%s<td>%s`, rule, s.Findings[rule])
		}
		p.add(`</table>`)
	}
	p.add(`<h2>Tasks</h2><p class="dim">Open a task for its rollouts. <i class="passed"></i> passed, <i class="failed"></i> failed, ` +
		`<i class="left-out"></i> left out, <i class="failed flagged"></i> with a finding.</p>`)
	for _, task := range s.Tasks {
		p.addTask(task)
	}
	return p.Bytes()
}

func (p *page) addTask(t TaskSummary) {
	p.add(`<details><summary><b>%s</b><span>mean %s</span><span>%s of %s</span><span>`, t.Task, FormatReward(t.MeanReward), t.Passed, t.Counted)
	for _, o := range t.Outcomes {
		class := "left-out"
		if t.Passes(o) {
			class = "passed"
		} else if o.Counts() {
			class = "failed"
		}
		if len(o.Findings) > 0 {
			class += " flagged"
		}
		p.add(`<i class="%s" title="%[1]s"></i>`, class)
	}
	p.add(`</span></summary><table><tr><th>rollout<th>reward<th>agent<th>%s`, t.Path)
	for _, o := range t.Outcomes {
		p.addRollout(o, t.Passes(o))
	}
	p.add(`</table></details>`)
}

func (p *page) addRollout(o *Outcome, passed bool) {
	if p.add(`<tr><td>%s<td>%s<td>%s`, o.Rollout, FormatReward(o.Reward), o.End); o.ExitCode != nil {
		p.add(`(status %s)`, *o.ExitCode)
	}
	if p.add(`<td>`); o.Cause != nil {
		p.add(`<div><b>%s</b> (%s): %s</div>`, o.Cause.Code, o.Cause.Blame, o.Cause.Detail)
	}
	for _, finding := range o.Findings {
		p.add(`<div><b>%s</b>: %s</div>`, finding.Rule, finding.Evidence)
	}
	for _, path := range o.Restored {
		p.add(`<div><b>put back</b>: %s</div>`, path)
	}
	if !passed && o.Output != "" {
		p.add(`<pre>%s</pre>`, o.Output)
	}
}
