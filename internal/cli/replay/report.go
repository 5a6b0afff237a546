package replay

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// Report is what a replay found.
type Report struct {
	SandboxID string `json:"sandbox_id"`
	// Matched means that all of the trajectory was replayed, and nothing differed.
	Matched bool `json:"matched"`
	// Commands, Uploads and PathChanges count those that went as recorded.
	Commands    int         `json:"commands"`
	Uploads     int         `json:"uploads"`
	PathChanges int         `json:"path_changes,omitempty"`
	Difference  *Difference `json:"difference,omitempty"`
	// Incomplete says why the replay could not go on.
	Incomplete string `json:"incomplete,omitempty"`
}

// Difference is the first thing that went otherwise. Its texts are for a person.
type Difference struct {
	Seq      int64  `json:"seq"` // of the recorded event
	Subject  string `json:"subject"`
	Field    string `json:"field"`
	Line     int    `json:"line,omitempty"` // of stdout or stderr
	Recorded string `json:"recorded"`
	Replayed string `json:"replayed"`
	Note     string `json:"note,omitempty"`
}

func (r *Report) stopped() bool { return r.Difference != nil || r.Incomplete != "" }

func (r *Report) differ(s *step, d *Difference) {
	d.Seq, d.Subject = s.Seq, s.describe()
	r.Difference = d
}

// Lines is the report for a person.
func (r *Report) Lines() []string {
	done := []string{english.Plural(r.Commands, "command", ""), english.Plural(r.Uploads, "upload", "")}
	if r.PathChanges > 0 {
		done = append(done, english.Plural(r.PathChanges, "path change", ""))
	}
	counts := english.WordSeries(done, "and") + ", in sandbox " + r.SandboxID
	if r.Matched {
		return []string{"all matched: " + counts}
	}
	lines := []string{r.Incomplete}
	if d := r.Difference; d != nil {
		where := d.Field
		if d.Line > 0 {
			where += fmt.Sprintf(", line %d", d.Line)
		}
		lines = []string{
			fmt.Sprintf("first difference at event %d: %s", d.Seq, d.Subject),
			"  in:       " + where,
			"  recorded: " + d.Recorded,
			"  replayed: " + d.Replayed,
		}
		if d.Note != "" {
			lines = append(lines, "  note:     "+d.Note)
		}
	}
	return append(lines, "matched before that: "+counts)
}
