package series

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

var (
	decimalPoint = numberConvention("a decimal point", ".", ",")
	decimalComma = numberConvention("a decimal comma", ",", ".")
)

// numberConvention takes groups of three digits, or India's of two before the last.
func numberConvention(name, decimal, thousands string) convention[float64] {
	marks := thousands + " '’\u00a0\u2009\u202f"
	group, point := "["+marks+"]", "["+decimal+"]"
	whole := `(\d+|[1-9]\d{0,2}(` + group + `\d{3})+|[1-9]\d?(` + group + `\d\d)+` + group + `\d{3})`
	form := pattern.Lazy(`^[+-]?(` + whole + `(` + point + `\d*)?|(\d+` + point + `?\d*|` + point + `\d+)([eE][+-]?\d{1,3})?)$`)
	return convention[float64]{name, func(text string) (float64, bool) {
		if !form().MatchString(text) {
			return 0, false
		}
		plain := strings.Map(func(r rune) rune {
			if strings.ContainsRune(marks, r) {
				return -1
			}
			return r
		}, text)
		value, err := strconv.ParseFloat(strings.Replace(plain, decimal, ".", 1), 64)
		return value, err == nil
	}}
}

func isNumber(text string) bool {
	_, withPoint := decimalPoint.parse(text)
	_, withComma := decimalComma.parse(text)
	return withPoint || withComma
}

func isMissing(text string) bool {
	return slices.Contains([]string{"", "-", "nan", "na", "n/a", "#n/a", "null", "none", `\n`}, strings.ToLower(text))
}

func parseValues(cells []cell, decimal string) ([]float64, error) {
	d := dispute[float64]{[]convention[float64]{decimalPoint, decimalComma}, "is not a number", "say which with --decimal point or --decimal comma"}
	if decimal != "" {
		d.rivals = []convention[float64]{map[string]convention[float64]{"point": decimalPoint, "comma": decimalComma}[decimal]}
		d.invalid += " with " + d.rivals[0].name
	}
	values, err := d.settle(cells)
	for i, value := range values {
		if value < 0 || value > MaxValue {
			return nil, cells[i].errorf("is no demand, which runs from 0 to %g", MaxValue)
		}
	}
	return values, err
}
