package series

import (
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const plain = "timestamp,value\n2026-03-13 11:30:00,1234.5\n2026-03-13 12:00:00,7\n2026-03-13 12:30:00,0\n"

var noon = time.Date(2026, 3, 13, 12, 0, 0, 0, time.UTC)

func utf16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }

// spellings all hold the series of plain.
var spellings = map[string]struct {
	text    string
	options Options
}{
	"plain":              {text: plain},
	"Windows":            {text: "\uFEFF" + edited("\n", "\r\n")},
	"old Mac":            {text: edited("\n", "\r")},
	"UTF-16 and tabs":    {text: utf16(edited(",", "\t"))},
	"semicolons":         {text: "sep=;\n" + edited(",", ";", "1234.5", "1.234,5")},
	"no header":          {text: edited("timestamp,value\n", "", ",", ";", ".", ",")},
	"blank rows":         {text: edited("\n", "\n \n,\n\n")},
	"quotes":             {text: edited("1234.5", ` "1,234.5"`, "timestamp", `"timestamp"`)},
	"trailing separator": {text: edited("\n", ",\n")},
	"title and units":    {text: "Demand\nExported,2026-04-01\n\n" + edited("value\n", "value\nUTC,boxes\n")},
	"joined files":       {text: plain + "\uFEFF" + plain},
	"pandas":             {text: ",ds,y\n0,2026-03-13 11:30,1234.5\n1,2026-03-13 12:00,7\n2,2026-03-13 12:30,0"},
	"swapped, unsorted":  {text: "7,1773403200\n0,1773405000\n1234.5,1773401400"},
	"extra columns":      {text: "id,Value,note,Time\n1,1234.5,\"a,\nb\",1773401400000\n2,7,,1773403200000\n3,0,c;d,1773405000000"},
	"date beside time":   {text: "Date;Time;Load\n13.03.2026;11:30;1234,5\n13.03.2026;12:00;7\n13.03.2026;12:30;0"},
	"jitter":             {text: edited("12:00:00", "11:59:58", "12:30:00", "12:30:03")},
	"missing values":     {text: edited("value\n", "value\n2026-03-13 11:00:00,\n") + "2026-03-13 13:00:00,NaN"},
	"short years":        {edited("2026-03-13", "3/13/26"), Options{DateOrder: "mdy"}},
	"chosen columns":     {edited("value", "a,b", ":00,", ":00,9,"), Options{TimeColumn: "1", ValueColumn: "B"}},
	"sum":                {edited(",7", ",3") + "2026-03-13 12:00:00,4", Options{Duplicates: "sum"}},
	"last":               {edited(",7", ",3") + "2026-03-13 12:00:00,7", Options{Duplicates: "last"}},
	"gathered":           {edited(",7", ",6") + "2026-03-13 12:19:00,8", Options{Duplicates: "mean", Step: 30 * time.Minute}},
}

func TestSpellingsOfOneSeries(t *testing.T) {
	want := []Point{{noon.Add(-30 * time.Minute), 1234.5}, {noon, 7}, {noon.Add(30 * time.Minute), 0}}
	for name, c := range spellings {
		if s, err := Read(strings.NewReader(c.text), c.options); err != nil || s.Step != 30*time.Minute || !slices.Equal(s.Points, want) {
			t.Errorf("%s: got %v, %v", name, s, err)
		}
	}
}

func TestTimes(t *testing.T) {
	for _, text := range []string{
		"2026-03-13T12:00:00Z", "2026-03-13t12:00:00.000z", "2026-03-13 13:00:00+01", "2026-03-13T17:30:00+0530", "2026-03-13 07:00:00 -05:00",
		"2026-03-13 08:00:00 -0400 EDT", "2026-03-13 12:00:00 UTC", "2026/3/13 12:00", "13/03/2026 12:00", "3/13/2026, 12:00:00\u202fPM",
		"3/13/2026 1:00 pm GMT+01:00", "3/14/2026 12:00 AM +12:00", "13-Mar-2026 12:00", "March 13, 2026 at 12:00", "Mar 13, 2026 @ 12:00:00.000",
		"Fri, 13 Mar 2026 12:00:00 GMT", "1773403200", "1773403200.000", "1773403200000", "1773403200000000", "1773403200000000000",
	} {
		if got, err := parseTimes([]cell{{1, text}}, ""); err != nil || !got[0].Equal(noon) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"2026-02-30", "2026-03-13 24:00", "2026-03-13 13:00 PM", "2026-03-13 12:00 EST", "13/13/2026", "9999-01-01", "46094.5", "1.7734E+09", "202603131200", "12:00",
	} {
		if got, err := parseTimes([]cell{{1, text}}, ""); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]float64{
		"1,234,567": 1234567, "1.234.567": 1234567, "12,34,567": 1234567, "1\u00a0234,5": 1234.5, "1'234.5": 1234.5,
		"0,125": 0.125, "1234.567": 1234.567, ".5": 0.5, "+12.": 12, "1.234E+03": 1234, "1,5e2": 150,
	} {
		if got, err := parseValues([]cell{{1, text}}, ""); err != nil || got[0] != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestADoubtIsSettledByAnotherRowOrAnOption(t *testing.T) {
	for _, c := range []struct {
		other, decimal string
		want           float64
	}{{"2.5", "", 1234}, {"2,5", "", 1.234}, {"2", "point", 1234}, {"2", "comma", 1.234}} {
		if got, err := parseValues([]cell{{1, "1,234"}, {2, c.other}}, c.decimal); err != nil || got[0] != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	for _, c := range []struct{ other, order, want string }{
		{"13/02/26", "dmy", "2003-02-01"}, {"02/13/26", "mdy", "2003-01-02"}, {"26/02/13", "ymd", "2001-02-03"},
	} {
		if got, err := parseTimes([]cell{{1, "01/02/03"}, {2, c.other}}, c.order); err != nil || got[0].Format(time.DateOnly) != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	for other, want := range map[string]time.Month{"13/02/2026": time.February, "01/13/2026": time.January} {
		if got, err := parseTimes([]cell{{1, "01/02/2026"}, {2, other}}, ""); err != nil || got[0].Month() != want {
			t.Errorf("beside %s: got %v, %v", other, got, err)
		}
	}
}

var refusals = []struct{ text, want string }{
	{" \n", "the file is empty"},
	{"timestamp,value\n", "no rows of data"},
	{"1\n2\n", "needs two columns"},
	{"1773403200,1\n", "too few rows"},
	{utf16(plain)[2:], "line 1 has a zero byte"},
	{plain + strings.Repeat(",", maxLineBytes+1), "line 5 is over 64 KiB"},
	{edited(",7", `,"7`), `line 3: extraneous or missing "`},
	{edited("2026-03-13", "03/04/2026"), `line 2: "03/04/2026 11:30:00" could have the day first or the month first; say which with --date-order`},
	{edited("2026-03-13", "13/03/26"), "line 2: \"13/03/26 11:30:00\" has a year of two digits"},
	{"13/03/2026,1\n03/14/2026,2", `line 2: "03/14/2026" has the month first, but "13/03/2026" on line 1 has the day first`},
	{"2026031311,1\n2026031312,2", "line 1: \"2026031311\" could be Unix seconds or a date and an hour"},
	{edited("12:30:00", "12:30:00Z"), "on line 2, as only one has a time zone"},
	{edited("2026-03-13 11", "2026-13-13 11"), `line 2: "2026-13-13 11:30:00" is not a time`},
	{edited("timestamp,value", "yesterday,5"), `line 1: "yesterday" is not a time`},
	{"t,v\n46094.5,1\n46094.6,2", "line 2: \"46094.5 | 1\" has no time"},
	{plain + "Total,1241.5", `line 5: "Total" is not a time`},
	{edited("1234.5", `"1,234"`), `line 2: "1,234" could have a decimal point or a decimal comma; say which with --decimal`},
	{edited(",7", `,"7,5"`), `line 3: "7,5" has a decimal comma, but "1234.5" on line 2 has a decimal point`},
	{edited("1234.5", "1,234"), "has more fields than the header on line 1"},
	{edited(",7", ",7,000"), `line 3: "2026-03-13 12:00:00 | 7 | 000" has more fields than line 2`},
	{plain + "2026-03-1", `line 5: "2026-03-1" has fewer fields`},
	{edited("1234.5", "about 5"), `line 2: "about 5" is not a number`},
	{edited(",7", ",inf"), `line 3: "inf" is not a number`},
	{edited(",7", ",-7"), `line 3: "-7" is no demand`},
	{edited("value", "a,b", ":00,", ":00,9%,"), `the values could be in any of the columns 2 ("a"), 3 ("b"); choose one with --value-column`},
	{"from,to,n\n2026-03-13,2026-03-14,1", "choose one with --time-column"},
	{plain + "2026-03-13 12:00:00,8", "line 5: its step also has a different value, on line 3"},
	{plain + "2026-03-13 13:15:00,8", "line 5: its time is no whole number of steps of 30m0s"},
}

func TestRefusals(t *testing.T) {
	for _, c := range refusals {
		if _, err := Read(strings.NewReader(c.text), Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.99q: got %v, want %s", c.text, err, c.want)
		}
	}
	for want, options := range map[string]Options{
		"--date-order must be": {DateOrder: "us"}, "--decimal must be": {Decimal: ","}, "--duplicates must be": {Duplicates: "max"},
		"--step must be": {Step: 1}, `must name one of the columns 1 ("timestamp"), 2 ("value")`: {ValueColumn: "3"},
		"cannot hold both": {ValueColumn: "1"}, "is not a number with a decimal comma": {Decimal: "comma"},
	} {
		if _, err := Read(strings.NewReader(plain), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", options, err, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestHugeFilesAreRefused(t *testing.T) {
	for want, r := range map[string]io.Reader{
		"over 64 MiB":      endless{},
		"over 600000 rows": strings.NewReader(strings.Repeat("1773403200,1\n", MaxRows+1)),
	} {
		if _, err := Read(r, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWhatIsLeftOutIsNoted(t *testing.T) {
	s, err := Read(strings.NewReader("Demand\n"+plain+"2026-03-13 12:30:00,0\n2026-03-13 13:00:00,n/a\n2026-03-13 14:00:00,1"), Options{})
	want := []string{
		"rows above the data, skipped: 1, from line 1", "rows with no value, taken as gaps: 1, from line 7",
		"rows merged with another of the same step: 1, from line 6", "steps with no value, not scored: 2",
	}
	if err != nil || !slices.Equal(s.Notes, want) {
		t.Errorf("got %v, %v", s, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range spellings {
		f.Add(c.text, false)
		f.Add(c.text, true)
	}
	f.Fuzz(func(t *testing.T, text string, settled bool) {
		var options Options
		if settled {
			options = Options{DateOrder: "ymd", Decimal: "comma", Duplicates: "mean", Step: time.Minute}
		}
		s, err := Read(strings.NewReader(text), options)
		if err != nil {
			return
		}
		for i, p := range s.Points {
			inOrder := i == 0 || p.At.After(s.Points[i-1].At)
			if !inOrder || p.At.Sub(s.Points[0].At)%s.Step != 0 || math.IsNaN(p.Value) || p.Value < 0 || p.Value > MaxValue {
				t.Fatalf("point %d of %v", i, s)
			}
		}
	})
}
