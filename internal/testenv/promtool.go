package testenv

import (
	"cmp"
	"os"
	"testing"
)

// Promtool returns the path of Prometheus's promtool.
func Promtool(t testing.TB) string {
	t.Helper()
	return Program(t, cmp.Or(os.Getenv("SANDLOT_TEST_PROMTOOL"), "promtool"))
}
