// Package bench measures a node through its HTTP API, beside Docker and runc.
//
// A scenario is a function in a file of its own and a row in the scenarios table.
package bench

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Report is the outcome of one run.
type Report struct {
	Setting Setting  `json:"setting"`
	Results []Result `json:"results"`
}

// Setting says what the figures were measured on.
type Setting struct {
	CPU         string `json:"cpu"`
	CPUs        int    `json:"cpus"`
	MemoryBytes int64  `json:"memory_bytes"`
	Kernel      string `json:"kernel"`
	Cgroups     string `json:"cgroups"`
	Version     string `json:"version"`
	Image       string `json:"image"`
}

// Result is what one scenario found.
type Result struct {
	Scenario string   `json:"scenario"`
	Title    string   `json:"title"`
	Figures  []Figure `json:"figures"`
	Notes    []string `json:"notes,omitempty"`
}

// Verdict says how a figure stands against its target.
type Verdict string

// The verdicts. A target that is a ratio to a missing peer is unjudged.
const (
	Met      Verdict = "met"
	Missed   Verdict = "missed"
	Unjudged Verdict = "unjudged"
)

// Figure is one measurement.
type Figure struct {
	Name      string  `json:"name"`
	Value     float64 `json:"value"`
	Unit      string  `json:"unit,omitempty"`
	Peer      string  `json:"peer,omitempty"`
	PeerValue float64 `json:"peer_value,omitempty"`
	// Ratio is how many times as fast as the peer Sandlot is, or as small.
	Ratio   float64 `json:"ratio,omitempty"`
	Target  string  `json:"target,omitempty"`
	Verdict Verdict `json:"verdict,omitempty"`
}

const (
	perSecond    = "/s"
	milliseconds = "ms"
	seconds      = "s"
	megabytes    = "MB"
)

func (r *Result) add(figures ...Figure) { r.Figures = append(r.Figures, figures...) }

func (r *Result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func figure(name string, value float64, unit string) Figure {
	return Figure{Name: name, Value: value, Unit: unit}
}

// beside compares a rate, a time or a size with a peer's. A zero means that the peer was not measured.
func (f Figure) beside(peer string, value float64) Figure {
	if value == 0 {
		return f
	}
	f.Peer, f.PeerValue, f.Ratio = peer, value, f.Value/value
	if f.Unit == milliseconds || f.Unit == seconds || f.Unit == megabytes {
		f.Ratio = value / f.Value
	}
	return f
}

func (f Figure) timesAsFast(ratio float64, peer string) Figure {
	f = f.judge(fmt.Sprintf("%gx %s", ratio, peer), f.Ratio >= ratio)
	if f.Peer == "" {
		f.Verdict = Unjudged
	}
	return f
}

func (f Figure) atMost(limit float64) Figure {
	return f.judge("<= "+quantity(limit, f.Unit), f.Value <= limit)
}

func (f Figure) atLeast(limit float64) Figure {
	return f.judge(">= "+quantity(limit, f.Unit), f.Value >= limit)
}

func (f Figure) judge(target string, met bool) Figure {
	f.Target, f.Verdict = target, Missed
	if met {
		f.Verdict = Met
	}
	return f
}

// quantity shows about three significant digits.
func quantity(value float64, unit string) string {
	decimals := 2
	switch size := math.Abs(value); {
	case size >= 100 || value == math.Trunc(value):
		decimals = 0
	case size >= 10:
		decimals = 1
	}
	text := strconv.FormatFloat(value, 'f', decimals, 64)
	if len(unit) > 1 && unit != perSecond || unit == seconds {
		text += " "
	}
	return text + unit
}

func (s Setting) String() string {
	return fmt.Sprintf("%s, %d CPUs, %.1f GiB\nLinux %s, cgroup %s\nSandlot %s on the image %s, over HTTP on loopback, with every protection and default limit\n",
		s.CPU, s.CPUs, float64(s.MemoryBytes)/(1<<30), s.Kernel, s.Cgroups, s.Version, s.Image)
}

func (r Result) String() string {
	var rows, text strings.Builder
	table := tabwriter.NewWriter(&rows, 0, 0, 2, ' ', tabwriter.DiscardEmptyColumns)
	for _, f := range r.Figures {
		var peer, ratio, target string
		if f.Peer != "" {
			peer, ratio = f.Peer+" "+quantity(f.PeerValue, f.Unit), quantity(f.Ratio, "x")
		}
		if f.Target != "" {
			target = "target " + f.Target
		}
		fmt.Fprintf(table, "  %s\v%s\v%s\v%s\v%s\v%s\n", f.Name, quantity(f.Value, f.Unit), peer, ratio, target, f.Verdict)
	}
	_ = table.Flush() // a Builder cannot fail
	fmt.Fprintf(&text, "\n%s: %s\n", r.Scenario, r.Title)
	for row := range strings.Lines(rows.String()) {
		fmt.Fprintln(&text, strings.TrimRight(row, " \n"))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&text, "  * "+note)
	}
	return text.String()
}

// Summary counts the verdicts.
func (r *Report) Summary() string {
	counts := map[Verdict]int{}
	for _, result := range r.Results {
		for _, f := range result.Figures {
			counts[f.Verdict]++
		}
	}
	return fmt.Sprintf("targets: %d met, %d missed, %d unjudged for want of a peer", counts[Met], counts[Missed], counts[Unjudged])
}
