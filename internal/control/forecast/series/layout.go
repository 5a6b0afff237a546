package series

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

var (
	timeNames = []string{"timestamp", "time", "datetime", "date"}
	// These are looser than the parsers, so that a misspelt field is refused by its line and not passed over.
	likeNumber = pattern.Lazy(`^\PL*\pN`)
	likeTime   = pattern.Lazy(`^\PL*\pN(.*\pN){3}`)
)

// layout says where in a file the series is.
type layout struct {
	// header has no fields if there is none.
	header, first row
	time, value   int
	// splitTime is set if the time of day has the column after the date's.
	splitTime bool
}

func findLayout(head []row, options Options) (*layout, error) {
	start := slices.IndexFunc(head, isData)
	if start < 0 {
		return nil, whyNoData(head)
	}
	l, data := &layout{first: head[start]}, head[start:]
	// Rows that lack a value or are misspelt may come before the first good one.
	times := l.timeColumns()
	for start > 0 && likeTime().MatchString(head[start-1].field(times[0])) {
		start--
	}
	// A title may stand above the header, and a row of units below it.
	for _, r := range head[:start] {
		if r.width() > 1 && (namesTime(r) || !namesTime(l.header)) {
			l.header = r
		}
	}

	var err error
	if l.time, err = l.pick("time", options.TimeColumn, timeNames, times); err != nil {
		return nil, err
	}
	date := l.first.field(l.time)
	l.splitTime = !strings.Contains(date, ":") && !unixPattern().MatchString(date) && isClock(l.first.field(l.time+1))
	if l.value, err = l.pick("value", options.ValueColumn, []string{"value"}, l.valueColumns(data)); err != nil {
		return nil, err
	}
	if l.value == l.time {
		return nil, fmt.Errorf("column %s cannot hold both the times and the values", l.name(l.time))
	}
	// pandas calls unnamed columns 0 and 1. Any other number there is data with a bad time.
	if name := l.header.field(l.value); isNumber(name) && name != "0" && name != "1" && !namesTime(l.header) {
		return nil, cell{l.header.line, l.header.field(l.time)}.errorf(notATime)
	}
	l.first = head[start]
	return l, nil
}

// isData reports whether a row has a time, and a number elsewhere.
func isData(r row) bool {
	others := slices.DeleteFunc(slices.Clone(r.fields), func(field string) bool { return !isNumber(field) && !isTime(field) })
	return len(others) > 1 && slices.ContainsFunc(others, isTime) && slices.ContainsFunc(others, isNumber)
}

func namesTime(r row) bool {
	return slices.ContainsFunc(r.fields, func(name string) bool { return slices.Contains(timeNames, strings.ToLower(name)) })
}

func whyNoData(head []row) error {
	for _, r := range head {
		text := cell{r.line, strings.Join(r.fields, " | ")}
		if slices.ContainsFunc(r.fields, isTime) {
			return text.errorf("has a time but no number, and no row up to line %d has both", head[len(head)-1].line)
		}
		if slices.ContainsFunc(r.fields, likeNumber().MatchString) {
			return text.errorf("has no time; %s", timeAdvice)
		}
	}
	return errors.New("the file has no rows of data")
}

// timeColumns prefers dates, since a large value passes for a Unix time.
func (l *layout) timeColumns() []int {
	var dates, numbers []int
	for column, field := range l.first.fields {
		if unixPattern().MatchString(field) {
			numbers = append(numbers, column)
		} else if isTime(field) {
			dates = append(dates, column)
		}
	}
	if len(dates) > 0 {
		return dates
	}
	return numbers
}

func (l *layout) valueColumns(data []row) (columns []int) {
	for column := range l.first.fields {
		// pandas and R put row numbers first, under no name.
		rowNumbers := column == 0 && l.header.width() > 2 && l.header.field(0) == ""
		if column == l.time || l.splitTime && column == l.time+1 || rowNumbers {
			continue
		}
		if slices.ContainsFunc(data, func(r row) bool {
			field := r.field(column)
			return isNumber(field) || likeNumber().MatchString(field) && !isTime(field)
		}) {
			columns = append(columns, column)
		}
	}
	return columns
}

// pick returns the column that was asked for, or else the only one with a usual name, or else the only candidate.
func (l *layout) pick(kind, asked string, usual []string, candidates []int) (int, error) {
	var all, named []int
	for column := range l.first.fields {
		name := l.header.field(column)
		all = append(all, column)
		if asked != "" && strings.EqualFold(name, asked) ||
			asked == "" && slices.Contains(usual, strings.ToLower(name)) && (kind == "value" || slices.Contains(candidates, column)) {
			named = append(named, column)
		}
	}
	position, _ := strconv.Atoi(asked)
	switch {
	case len(named) == 1:
		return named[0], nil
	case position >= 1 && position <= len(all):
		return position - 1, nil
	case asked != "":
		return 0, fmt.Errorf("--%s-column %q must name one of the columns %s", kind, asked, l.names(all))
	case len(candidates) == 0:
		return 0, fmt.Errorf("line %d: no column is left for the %ss; choose one with --%[2]s-column", l.first.line, kind)
	case len(candidates) > 1:
		if err := l.checkWidth(l.first); err != nil {
			return 0, err
		}
		return 0, fmt.Errorf("line %d: the %ss could be in any of the columns %s; choose one with --%[2]s-column", l.first.line, kind, l.names(candidates))
	}
	return candidates[0], nil
}

func (l *layout) name(column int) string {
	if name := l.header.field(column); name != "" {
		return fmt.Sprintf("%d (%.40q)", column+1, name)
	}
	return strconv.Itoa(column + 1)
}

func (l *layout) names(columns []int) string {
	var names []string
	for _, column := range columns {
		names = append(names, l.name(column))
	}
	return strings.Join(names, ", ")
}

func (l *layout) notes() []string {
	if l.first.width() <= 2 {
		return nil
	}
	return []string{fmt.Sprintf("times are from column %s, and values from column %s", l.name(l.time), l.name(l.value))}
}

// checkWidth catches a row that was cut short, and a number that was split at its own comma.
func (l *layout) checkWidth(r row) error {
	const advice = "a field that holds the separator needs quotes"
	text := cell{r.line, strings.Join(r.fields, " | ")}
	if len(r.fields) < len(l.first.fields) {
		return text.errorf("has fewer fields than line %d", l.first.line)
	}
	if len(r.fields) > len(l.first.fields) {
		return text.errorf("has more fields than line %d; %s", l.first.line, advice)
	}
	if named := l.header.width(); named > 0 && r.width() > named {
		return text.errorf("has more fields than the header on line %d; %s", l.header.line, advice)
	}
	return nil
}

func (l *layout) timeOf(r row) string {
	if l.splitTime {
		return r.field(l.time) + " " + r.field(l.time+1)
	}
	return r.field(l.time)
}
