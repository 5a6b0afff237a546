package task

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// The names of a verdict in VerdictDir.
const (
	RewardText = "reward.txt"
	RewardJSON = "reward.json"
)

const mainReward = "reward"

// Verdict is what a verifier has reported.
type Verdict struct {
	Reward float64
	All    map[string]float64
}

// ReadVerdict gets the reward files from read, which returns fs.ErrNotExist for one that is missing.
//
// Any fault in them is the workload's unless the tests could never have written one: an agent must
// not be able to turn its failure into a result that is dropped.
func (r *Record) ReadVerdict(read func(name string) ([]byte, error)) (*Verdict, error) {
	all, found := map[string]float64{}, false
	for _, name := range [...]string{RewardText, RewardJSON} {
		if r.Tests.VerdictFile != "" && r.Tests.VerdictFile != name {
			continue // the tests know nothing of it, so it is another's work
		}
		data, err := read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if found = true; err == nil {
			err = parseReward(name, data, all)
		}
		if err != nil {
			return nil, err
		}
	}
	if !found {
		err := api.Errorf(api.CodeNoVerdict, "the verifier wrote neither %s/%s nor %s", VerdictDir, RewardText, RewardJSON)
		if r.Tests.Silent {
			err.Blame, err.Detail = api.BlameClient, err.Detail+", and nothing in tests/ mentions them"
		}
		return nil, err
	}
	return r.verdictOf(all)
}

func (r *Record) verdictOf(all map[string]float64) (*Verdict, error) {
	reward, named := all[mainReward]
	if !named && len(all) != 1 {
		return nil, badVerdict("%s has %d numbers, and none is named %q", RewardJSON, len(all), mainReward)
	} else if !named {
		reward = slices.Collect(maps.Values(all))[0]
	}
	if bounds := r.Spec.RewardRange; bounds != nil && (reward < bounds[0] || reward > bounds[1]) {
		return nil, badVerdict("the reward %v is outside the task's reward_range, %v to %v", reward, bounds[0], bounds[1])
	}
	return &Verdict{reward, all}, nil
}

func badVerdict(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidVerdict, format, args...)
}

func parseReward(name string, data []byte, into map[string]float64) error {
	text := strings.TrimSpace(decodeText(data))
	switch {
	case len(data) > api.MaxTaskTextBytes:
		return badVerdict("%s has over %d bytes", name, api.MaxTaskTextBytes)
	case text == "":
		return badVerdict("%s is empty", name)
	case name == RewardJSON:
		return parseRewardObject(text, into)
	}
	number, ok := parseDecimal(text)
	if !ok {
		return badVerdict("%s must hold one finite number such as 0.5, not %.60q", name, text)
	}
	into[mainReward] = number
	return nil
}

// parseRewardObject goes by tokens, as Unmarshal would let a repeated name pass.
func parseRewardObject(text string, into map[string]float64) error {
	decoder, seen := json.NewDecoder(strings.NewReader(text)), map[string]bool{}
	notFlat := badVerdict(`%s must be one JSON object of names and finite numbers such as {"reward": 0.5}, not %.60q`, RewardJSON, text)
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return notFlat
	}
	for decoder.More() {
		token, err := decoder.Token()
		var value json.RawMessage
		name, isName := token.(string)
		if err != nil || !isName || decoder.Decode(&value) != nil {
			return notFlat
		}
		number, ok := parseDecimal(string(bytes.TrimSpace(value)))
		if !ok {
			return badVerdict("%s: %.60q must be a finite number, not %.60q", RewardJSON, name, value)
		} else if seen[name] {
			return badVerdict("%s has %.60q twice", RewardJSON, name)
		}
		into[name], seen[name] = number, true
	}
	if token, _ := decoder.Token(); token != json.Delim('}') {
		return notFlat
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return notFlat
	}
	return nil
}
