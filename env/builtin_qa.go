package env

import (
	"cmp"
	"context"
	"math/big"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

type question struct {
	text    string
	answers []string
}

func planQA(c Config) (*plan, error) {
	var params struct {
		Path        string `json:"path"`
		QuestionKey string `json:"question_key"`
		AnswerKey   string `json:"answer_key"`
	}
	b, err := newBase(c, &params, c.tagInstruction("Give your final answer inside <answer></answer> tags."))
	if err := cmp.Or(err, requirePath(params.Path)); err != nil {
		return nil, err
	}
	keys := func(chosen string, usual ...string) []string {
		if chosen != "" {
			return []string{chosen}
		}
		return usual
	}
	questionKeys, answerKeys := keys(params.QuestionKey, "question", "prompt", "problem"), keys(params.AnswerKey, "answer", "expected_answer")
	parse := func(r *row) (q question) {
		q.text = strings.Join(r.require(questionKeys...), "\n")
		for _, answer := range r.require(answerKeys...) {
			// GSM8K puts the working first.
			if i := strings.LastIndex("\n"+answer, "\n#### "); i >= 0 {
				answer = answer[i+len("#### "):]
			}
			q.answers = append(q.answers, strings.TrimSpace(answer))
		}
		return q
	}
	return &plan{open: func(_ context.Context, with backing) (Environment, error) {
		questions, err := readTasks(c, &b, params.Path, parse)
		if err != nil {
			return nil, err
		}
		task := func(index int) (string, Object) {
			q := questions[index]
			return q.text, Object{"expected_answer": q.answers[0], "other_answers": q.answers[1:]}
		}
		return &singleStep{base: b, task: task, grade: b.gradeAnswer(sameAnswer), close: with.close}, nil
	}}, nil
}

// sameAnswer ignores case, spacing and a full stop, and compares decimal numbers by value.
func sameAnswer(given, wanted string) bool {
	plain := func(text string) string {
		text = strings.Join(strings.Fields(norm.NFC.String(text)), " ")
		return cmp.Or(strings.TrimRight(text, ".,;:"), text)
	}
	if given, wanted = plain(given), plain(wanted); strings.EqualFold(given, wanted) {
		return given != ""
	}
	a, b := decimal(given), decimal(wanted)
	return a != nil && b != nil && a.Cmp(b) == 0
}

var decimalPattern = pattern.Lazy(`^[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d{1,3})?$`)

func decimal(text string) *big.Rat {
	const longest = 1000
	if len(text) > longest || !decimalPattern().MatchString(text) {
		return nil
	}
	value, _ := new(big.Rat).SetString(strings.ReplaceAll(text, ",", ""))
	return value
}
