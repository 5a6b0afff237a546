package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// report prints value as JSON under --json, and otherwise the rows as a table.
func (a *app) report(value any, rows ...[]string) error {
	if a.json {
		return writeJSON(a.stdout, value)
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := text.WriteTo(a.stdout)
	return err
}

// writeJSON also escapes U+0080 to U+009F, which JSON allows and some terminals obey.
func writeJSON(w io.Writer, value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	safe := make([]byte, 0, text.Len())
	for rest := text.Bytes(); len(rest) > 0; rest = rest[1:] {
		if rest[0] == 0xc2 && rest[1] >= 0x80 && rest[1] < 0xa0 { // a line break is last
			safe, rest = fmt.Appendf(safe, `\u%04x`, rest[1]), rest[1:]
		} else {
			safe = append(safe, rest[0])
		}
	}
	_, err := w.Write(safe)
	return err
}

// warn writes a message to stderr. Lines after the first are indented, so none can pass for ours.
func warn(format string, args ...any) {
	lines := strings.Split(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	fmt.Fprintln(os.Stderr, "sandlot:", strings.Join(lines, "\n  "))
}

// printable escapes whatever a terminal would obey rather than show.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
