package cli_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestUsageShowsWhatIsNotMeasuredAsUnknown(t *testing.T) {
	for waivers, want := range map[string]string{"": "", "disk-quota": "disk,read,written", "memory-limit": "memory,peak memory"} {
		u := newUser(t).with("SANDLOT_WAIVE=" + waivers)
		var unknown []string
		for _, row := range regexp.MustCompile(`(?m)^(.*?) +unknown$`).FindAllStringSubmatch(u.ok("usage", u.ok("create")), -1) {
			unknown = append(unknown, row[1])
		}
		equal(t, "with the waivers "+waivers, strings.Join(unknown, ","), want)
	}
}
