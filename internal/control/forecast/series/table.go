package series

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// The separator and the columns are told from this many rows.
	headRows     = 200
	maxLineBytes = 64 << 10
)

type row struct {
	line   int
	fields []string
}

// field is empty beyond the row's end.
func (r row) field(column int) string {
	if column < len(r.fields) {
		return r.fields[column]
	}
	return ""
}

// width leaves out empty fields at the end.
func (r row) width() int {
	width := len(r.fields)
	for width > 0 && r.fields[width-1] == "" {
		width--
	}
	return width
}

// readColumns returns the time and the value of each row of data.
func (s *Series) readColumns(r io.Reader, options Options) (times, values []cell, err error) {
	text, err := readText(r)
	if err != nil {
		return nil, nil, err
	}
	separator, head, err := findSeparator(text)
	if err != nil {
		return nil, nil, err
	}
	l, err := findLayout(head, options)
	if err != nil {
		return nil, nil, err
	}
	s.Notes = l.notes()
	var above []int
	for r, err := range rows(text, separator) {
		switch {
		case err != nil:
			return nil, nil, err
		case slices.Equal(r.fields, l.header.fields): // also where files were joined
			continue
		case r.line < l.first.line:
			above = append(above, r.line)
			continue
		case len(times) == MaxRows:
			return nil, nil, fmt.Errorf("line %d: the file has over %d rows; export a shorter period or a longer step", r.line, MaxRows)
		}
		if err := l.checkWidth(r); err != nil {
			return nil, nil, err
		}
		times, values = append(times, cell{r.line, l.timeOf(r)}), append(values, cell{r.line, r.field(l.value)})
	}
	s.noteLines("rows above the data, skipped", above)
	return times, values, nil
}

// readText returns UTF-8 whose lines end in "\n".
func readText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxBytes {
		return "", fmt.Errorf("the file is over %d MiB; export a shorter period or fewer columns", MaxBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "").Replace(string(data))
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the file is empty")
	}
	number := 0
	for line := range strings.Lines(text) {
		if number++; strings.Contains(line, "\x00") {
			return "", fmt.Errorf("line %d has a zero byte, as a workbook, an archive or UTF-16 with no byte order mark would; save it as CSV in UTF-8", number)
		}
		if len(line) > maxLineBytes {
			return "", fmt.Errorf("line %d is over %d KiB", number, maxLineBytes>>10)
		}
	}
	return text, nil
}

// rows skips those with nothing in them. An error is the last item.
func rows(text string, separator rune) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.FieldsPerRecord = separator, -1
		reader.TrimLeadingSpace = separator != '\t' // it would swallow an empty field
		for {
			fields, err := reader.Read()
			if bad, ok := errors.AsType[*csv.ParseError](err); ok {
				yield(row{}, fmt.Errorf("line %d: %w", bad.StartLine, bad.Err))
			}
			if err != nil {
				return
			}
			for i, field := range fields {
				fields[i] = strings.TrimSpace(field)
			}
			line, _ := reader.FieldPos(0)
			if r := (row{line, fields}); r.width() > 0 && !yield(r, nil) {
				return
			}
		}
	}
}

// findSeparator picks the one under which the most rows have a time in a field of its own, and returns the first rows.
func findSeparator(text string) (separator rune, head []row, err error) {
	most := -1
	// The comma is last, as it also turns up within dates and numbers.
	for _, candidate := range "\t;|," {
		var read []row
		var readErr error
		score := 0
		for r, err := range rows(text, candidate) {
			if readErr = err; err != nil || len(read) == headRows {
				break
			}
			if read = append(read, r); len(r.fields) > 1 {
				score++
				if slices.ContainsFunc(r.fields, isTime) {
					score += headRows
				}
			}
		}
		if score > most {
			most, separator, head, err = score, candidate, read, readErr
		}
	}
	if err == nil && most == 0 {
		err = errors.New("the file needs two columns, a time and a value, separated by a comma, a semicolon, a tab or a bar")
	}
	return separator, head, err
}
