package drill

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func wantFailure(t *testing.T, r *Report, want string) {
	t.Helper()
	if got := strings.Join(r.Failures, "; "); !strings.Contains(got, want) || (want == "") != (got == "") {
		t.Errorf("the failures are %q, want %q", got, want)
	}
}

func TestACreateThatFailsOrIsSlowFailsTheDrill(t *testing.T) {
	struck := time.Now()
	quick, slow := create{struck, time.Second, nil}, create{struck, 6 * time.Second, nil}
	for want, creates := range map[string][]create{
		"":               {quick},
		"0 of 0 creates": nil,
		"1 of 2 creates": {quick, {struck, 0, errors.New("refused")}},
		"took 6s":        {quick, slow},
		"took 8s":        {{struck.Add(7 * time.Second), time.Second, nil}},
	} {
		var r Report
		r.judge("a fault", struck, creates, 5*time.Second)
		wantFailure(t, &r, want)
	}
}

func TestTheLedgerIsHeldToTheWitness(t *testing.T) {
	lost, refused := api.Errorf(api.CodeSandboxLost, "lost"), api.Errorf(api.CodeSandboxNotFound, "gone")
	for _, c := range []struct {
		second          error
		witnessed, want string
	}{
		{lost, "a", ""},
		{lost, "a b", ""},
		{lost, "a b b", "1 commands ran twice"},
		{lost, "b", "1 acknowledged commands never ran"},
		{refused, "a", "not with the platform's blame"},
	} {
		var l ledger
		var r Report
		l.note("a", &api.ExecResult{Outcome: api.OutcomeExited, Stdout: "a\n"}, nil)
		l.note("b", nil, c.second)
		l.audit(c.witnessed, &r)
		wantFailure(t, &r, c.want)
	}
}
