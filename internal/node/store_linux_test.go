package node

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

func TestResultsLastTheirTimeAndThenExpire(t *testing.T) {
	s, err := openStore(t.TempDir(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	// The last second of a period is the one whose results live the shortest.
	stored := time.Unix(1000*resultPeriod-1, 0)
	s.now = func() time.Time { return stored }
	c := freshCall()
	if err := s.putResult(c, &api.ExecResult{Stdout: "\xff", Shell: &api.ShellStatus{}}); err != nil {
		t.Fatal(err)
	}
	for _, age := range []time.Duration{api.IdempotencySeconds, api.IdempotencySeconds + 1, 0} {
		s.now = func() time.Time { return stored.Add(age * time.Second) }
		var result api.ExecResult
		expireErr := s.expireResults()
		found, err := s.result(c, &result)
		if want := age == api.IdempotencySeconds; errors.Join(err, expireErr) != nil || found != want || (found && (result.Stdout != "\xff" || result.Shell == nil)) {
			t.Errorf("after %d s: found %v, %+v, %v", age, found, result, err)
		}
	}
}

func TestAStoreThatIsStillMappedHoldsUpNoOther(t *testing.T) {
	dir := t.TempDir()
	first, err := openStore(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer first.close()
	if err := unix.Flock(int(mustOpen(t, first.db.Path()).Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		t.Errorf("the file is locked: %v", err)
	}
}

func mustOpen(t *testing.T, path string) *os.File {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestResultsAreRenewedAndKeepToTheirBudget(t *testing.T) {
	s, err := openStore(t.TempDir(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	now := time.Now()
	s.now = func() time.Time { return now }
	s.spend(outputBudget - 2*smallOutput)
	fits, cut, result := freshCall(), freshCall(), &api.ExecResult{ExitCode: 3, Stdout: string(make([]byte, 2*smallOutput))}
	err = errors.Join(s.putResult(fits, result), s.putResult(cut, result))
	for range 2 * resultPeriods {
		now = now.Add(resultPeriod * time.Second)
		err = errors.Join(err, s.renewResults([]call{fits, cut, freshCall()}), s.expireResults())
	}
	var whole, slim api.ExecResult
	_, wholeErr := s.result(fits, &whole)
	_, slimErr := s.result(cut, &slim)
	if err := errors.Join(err, wholeErr, slimErr); err != nil || whole != *result || slim != (api.ExecResult{ExitCode: 3, Truncated: true}) {
		t.Errorf("got %d bytes, and %+v; %v", len(whole.Stdout), slim, err)
	}
}
