// Package series reads times and values from CSV as spreadsheets, databases and dashboards export it.
// Its errors name the line, and the flag of `sandlot forecast backtest` that settles a doubt.
package series

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// The limits on a file. MaxRows is over a year of minutes.
const (
	MaxBytes = 64 << 20
	MaxRows  = 600_000
	MaxValue = 1e18
)

// Options settle what a file leaves open. With the zero value, Read goes by the file alone.
type Options struct {
	// TimeColumn and ValueColumn are names in the header, or positions from 1.
	TimeColumn, ValueColumn string
	// DateOrder is dmy, mdy or ymd.
	DateOrder string
	// Decimal is point or comma.
	Decimal string
	// Duplicates is mean, sum or last: what to make of several values in one step.
	Duplicates string
	// Step gathers the rows into steps of this length.
	Step time.Duration
}

// Point is the value of one step.
type Point struct {
	At    time.Time
	Value float64
}

// Series has its points in order, a whole number of steps apart.
type Series struct {
	Step   time.Duration
	Points []Point
	// Notes tell of whatever was left out, merged or picked from among others.
	Notes []string
}

// sample is a row that has a value.
type sample struct {
	Point
	line int
}

// Read reads a whole file.
func Read(r io.Reader, options Options) (*Series, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	s := new(Series)
	timeCells, valueCells, err := s.readColumns(r, options)
	if err != nil {
		return nil, err
	}
	times, err := parseTimes(timeCells, options.DateOrder)
	if err != nil {
		return nil, err
	}
	var samples []sample
	var present []cell
	var missing []int
	for i, c := range valueCells {
		if isMissing(c.text) {
			missing = append(missing, c.line)
		} else {
			present, samples = append(present, c), append(samples, sample{Point{At: times[i]}, c.line})
		}
	}
	if len(present) == 0 {
		return nil, errors.New("the column of values is empty")
	}
	s.noteLines("rows with no value, taken as gaps", missing)
	values, err := parseValues(present, options.Decimal)
	if err != nil {
		return nil, err
	}
	for i, value := range values {
		samples[i].Value = value
	}
	if err := s.arrange(samples, options); err != nil {
		return nil, err
	}
	return s, nil
}

func (o Options) check() error {
	switch {
	case !slices.Contains([]string{"", "dmy", "mdy", "ymd"}, o.DateOrder):
		return fmt.Errorf("--date-order must be dmy, mdy or ymd, not %q", o.DateOrder)
	case !slices.Contains([]string{"", "point", "comma"}, o.Decimal):
		return fmt.Errorf("--decimal must be point or comma, not %q", o.Decimal)
	case !slices.Contains([]string{"", "mean", "sum", "last"}, o.Duplicates):
		return fmt.Errorf("--duplicates must be mean, sum or last, not %q", o.Duplicates)
	case o.Step != 0 && o.Step < minStep:
		return fmt.Errorf("--step must be at least %v", minStep)
	}
	return nil
}

func (s *Series) noteLines(what string, lines []int) {
	if len(lines) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("%s: %d, from line %d", what, len(lines), slices.Min(lines)))
	}
}

// cell is a field's text, without the space around it.
type cell struct {
	line int
	text string
}

func (c cell) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %.60q %s", c.line, c.text, fmt.Sprintf(format, args...))
}
