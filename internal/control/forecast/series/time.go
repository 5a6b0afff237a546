package series

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	timeAdvice = "write times like 2026-01-31 14:30:00, 2026-01-31T14:30:00+01:00 or 1769866200, with no zone's name but UTC, and not as a spreadsheet's serial numbers"
	notATime   = "is not a time; " + timeAdvice

	// Any two of these years are less than the longest Duration apart.
	firstYear, lastYear = 1970, 2200
)

var (
	// Seconds from 2001 to 2096, then any thousandths, millionths and billionths of them.
	unixPattern = pattern.Lazy(`^([1-3]\d{9})(?:[.,](\d{1,9})|((?:\d{3}){0,3})(?:[.,]0+)?)$`)
	// A weekday, the three parts of a date, and the rest.
	datePattern = pattern.Lazy(`^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(\d{1,4}|[A-Z]{3,9})[-/. ] ?(\d\d?|[A-Z]{3,9})[-/., ] ?(\d{1,4})(?:(?:T|,? (?:@ |AT )?)(.+))?$`)
	// Hours, minutes, seconds, their fraction, AM or PM, and the zone.
	clockPattern = pattern.Lazy(`^(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AP]M)? ?(Z|UTC|GMT|(?:UTC|GMT)?([+-])(\d\d)(?::?([0-5]\d))?(?: [A-Z]{3,5})?)?$`)
)

// instant is comparable, as a time.Time is not.
type instant struct {
	nanos int64
	zoned bool
}

func dateConvention(order string) convention[instant] {
	name := map[string]string{"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}[order]
	return convention[instant]{name, func(text string) (instant, bool) { return parseTime(text, order) }}
}

func parseTimes(cells []cell, order string) ([]time.Time, error) {
	d := dispute[instant]{[]convention[instant]{dateConvention("dmy"), dateConvention("mdy")}, notATime, "say which with --date-order dmy or --date-order mdy"}
	if order != "" {
		d.rivals, d.invalid = []convention[instant]{dateConvention(order)}, "is not a time in the order "+order
	} else if i := slices.IndexFunc(cells, hasShortYear); i >= 0 {
		return nil, cells[i].errorf("has a year of two digits; say where with --date-order dmy, mdy or ymd")
	}
	if !slices.ContainsFunc(cells, func(c cell) bool { _, err := time.Parse("2006010215", c.text); return err != nil }) {
		return nil, cells[0].errorf("could be Unix seconds or a date and an hour; %s", timeAdvice)
	}
	instants, err := d.settle(cells)
	if err != nil {
		return nil, err
	}
	times := make([]time.Time, len(instants))
	for i, at := range instants {
		if at.zoned != instants[0].zoned {
			return nil, cells[i].errorf("cannot be compared with %.60q on line %d, as only one has a time zone", cells[0].text, cells[0].line)
		}
		times[i] = time.Unix(0, at.nanos).UTC()
	}
	return times, nil
}

func isTime(text string) bool {
	return slices.ContainsFunc([]string{"dmy", "mdy", "ymd"}, func(order string) bool { _, ok := parseTime(text, order); return ok })
}

func isClock(text string) bool { return clockPattern().MatchString(tidy(text)) }

func hasShortYear(c cell) bool {
	date := datePattern().FindStringSubmatch(tidy(c.text))
	return date != nil && (len(date[1]) != 4 || number(date[1]) == 0) && len(date[3]) != 4 && isTime(c.text)
}

// tidy leaves capitals, and single plain spaces.
func tidy(text string) string { return strings.ToUpper(strings.Join(strings.Fields(text), " ")) }

// parseTime goes by order only where the text leaves it open. A time with no zone is taken as UTC.
func parseTime(text, order string) (instant, bool) {
	if unix := unixPattern().FindStringSubmatch(text); unix != nil {
		seconds, _ := strconv.ParseInt(unix[1], 10, 64)
		return instant{time.Unix(seconds, int64(nanoseconds(unix[2]+unix[3]))).UnixNano(), true}, true
	}
	date := datePattern().FindStringSubmatch(tidy(text))
	if date == nil {
		return instant{}, false
	}
	midnight, ok := parseDate(date[1], date[2], date[3], order)
	clock := clockPattern().FindStringSubmatch(cmp.Or(date[4], "0:00"))
	if !ok || clock == nil {
		return instant{}, false
	}
	hour, minute, second, half := number(clock[1]), number(clock[2]), number(clock[3]), clock[5]
	if hour > 23 || minute > 59 || second > 59 || half != "" && (hour == 0 || hour > 12) || number(clock[8]) > 14 {
		return instant{}, false
	}
	if half != "" {
		hour %= 12
	}
	if half == "PM" {
		hour += 12
	}
	east := 60*number(clock[8]) + number(clock[9])
	if clock[7] == "-" {
		east = -east
	}
	since := time.Duration(3600*hour+60*(minute-east)+second)*time.Second + time.Duration(nanoseconds(clock[4]))
	return instant{midnight.Add(since).UnixNano(), clock[6] != ""}, true
}

func parseDate(first, second, third, order string) (time.Time, bool) {
	year, month, day := third, second, first
	switch {
	case monthNamed(first) != 0:
		month, day = first, second
	case len(first) == 4, order == "ymd" && len(third) != 4:
		year, day = first, third
	case monthNamed(second) != 0:
	case order == "mdy":
		month, day = first, second
	case order == "ymd":
		return time.Time{}, false
	}
	y, m, d := number(year), cmp.Or(monthNamed(month), time.Month(number(month))), number(day)
	if len(year) == 2 {
		y = firstYear + (y+30)%100
	}
	midnight := time.Date(y, m, d, 0, 0, 0, 0, time.UTC)
	return midnight, y >= firstYear && y <= lastYear && midnight.Month() == m && midnight.Day() == d
}

// monthNamed takes an English name or the start of one, and returns 0 for anything else.
func monthNamed(name string) time.Month {
	for month := time.January; month <= time.December; month++ {
		if full := month.String(); len(name) >= 3 && len(name) <= len(full) && strings.EqualFold(name, full[:len(name)]) {
			return month
		}
	}
	return 0
}

// number is 0 for anything but digits.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func nanoseconds(fraction string) int { return number((fraction + "000000000")[:9]) }
