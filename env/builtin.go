package env

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/extract"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
	"github.com/sandlot-rl/sandlot/internal/suggest"
)

const (
	adapterReasoningGym = "reasoning_gym"
	// A Spec's metadata says so when the tasks were made here.
	generatorKey, generatorName = "generator", "sandlot"
	// generatedTasks is the default size of an environment that makes its own.
	generatedTasks = 500
	// pathKey is the param that names a file or a directory of tasks.
	pathKey = "path"

	instructionKey = "instruction"
	outcomeName    = "correctness"
)

// plan is a built-in environment whose config has been checked.
type plan struct {
	sandbox *api.CreateRequest // what it runs code in, if anything
	open    func(context.Context, backing) (Environment, error)

	// findTasks, if set, gives tasks. Only the process that has the node calls it, before any open.
	findTasks func() (scope.TaskSet, error)
	tasks     scope.TaskSet
}

// builtIns is by adapter.
func builtIns() map[string]func(Config) (*plan, error) {
	return map[string]func(Config) (*plan, error){sudokuName: planSudoku, "qa": planQA, "code": planCode, "shell": planShell, "tasks": planTasks}
}

// builtIn returns nil if another server is to run the environment.
func (c Config) builtIn() func(Config) (*plan, error) {
	switch {
	case c.Container != nil && (len(c.Container.Command) > 0 || c.Container.Protocol == ProtocolOpenEnv):
		return nil
	case c.Adapter == adapterReasoningGym && c.Name == sudokuName:
		return planSudoku
	}
	return builtIns()[c.Adapter]
}

func (c Config) plan() (*plan, error) {
	if build := c.builtIn(); build != nil {
		return build(c)
	}
	return nil, nil
}

func (c Config) describeAdapter() string {
	text := fmt.Sprintf("%.64q of the adapter %.64q", c.Name, c.Adapter)
	known := slices.Sorted(maps.Keys(builtIns()))
	near := suggest.Nearest(c.Adapter, append(known, adapterReasoningGym))
	if c.Adapter == adapterReasoningGym {
		near = suggest.Nearest(c.Name, known)
	}
	if near != "" && near != c.Name {
		text += " (did you mean " + near + "?)"
	}
	return text
}

// base is what the built-in environments share.
type base struct {
	description
	template  string
	extractor *extract.Extractor
	seed      uint64
}

// newBase reads the config's params into params. instruction ends each prompt, unless the config has its own.
func newBase(c Config, params any, instruction string) (b base, err error) {
	if err := pyjson.Convert(c.Params, params); err != nil {
		return b, pyjson.Under("params", err)
	}
	if b.extractor, err = c.extractor(); err != nil {
		return b, err
	}
	if b.template = cmp.Or(c.PromptTemplate, "{question}"); !strings.Contains(b.template, "{question}") {
		return b, pyjson.Mismatch("prompt_template", "must hold {question}; llenvs's named templates are not built in")
	}
	b.prompts = map[string]string{instructionKey: instruction}
	for _, key := range slices.Sorted(maps.Keys(c.Prompts)) {
		if b.prompts[key] = c.Prompts[key]; key != instructionKey {
			return b, pyjson.Mismatch("prompts."+key, "is not a known key; %s", suggest.Hint(key, []string{instructionKey}))
		}
	}
	if system := c.SystemText(); system != "" {
		b.prompts["system"] = system
	}
	if c.Seed != nil {
		b.seed = uint64(*c.Seed)
	}
	b.spec = Spec{Name: c.Name, Adapter: c.Adapter, MaxSteps: 1, SupportsTaskIndex: true, SupportsLen: true, SupportsSeed: true, PureStep: true, Metadata: Object{}}
	return b, nil
}

// generates sets up an environment that makes its own tasks.
func (b *base) generates(c Config) error {
	b.length, b.spec.Metadata[generatorKey] = cmp.Or(c.Size, generatedTasks), generatorName
	if len(c.Difficulties) > 0 {
		return pyjson.Mismatch("difficulties", "selects rows of a file of tasks, and this environment has none")
	}
	return nil
}

// random gives each task a stream of its own, so that none depends on the size or on another.
func (b *base) random(index int) *rand.Rand { return rand.New(rand.NewPCG(b.seed, uint64(index))) }

// firstState adds the task's index and the environment's name to hidden.
func (b *base) firstState(req ResetRequest, index int, question string, hidden Object) (state State, info Object, err error) {
	prompt := strings.ReplaceAll(b.template, "{question}", question)
	if instruction := b.prompts[instructionKey]; instruction != "" {
		prompt = strings.TrimRight(prompt, "\n") + "\n\n" + instruction
	}
	info = Object{"task_index": index, "dataset_name": b.spec.Name}
	maps.Copy(hidden, info)
	state.Observation = Observation{Prompt: prompt, Task: &Content{Text: prompt}, AvailableTools: b.tools}
	state.Metadata.EpisodeID = req.EpisodeID()
	state.Hidden, err = NewHidden(hidden)
	return state, info, err
}

// verdict is a grade.
type verdict struct {
	passed    bool
	extracted any // nil if there was no answer
	feedback  string
}

func (v verdict) rewards() Rewards {
	signal := Signal{Name: outcomeName, Type: RewardOutcome, Reward: new(0.0), Feedback: v.feedback, Metadata: Object{"extracted": v.extracted}}
	if v.passed {
		*signal.Reward = 1
	}
	return Rewards{[]Signal{signal}}
}

// singleStep is a pure environment in which one response ends the episode.
type singleStep struct {
	base
	task  func(index int) (question string, hidden Object)
	grade func(ctx context.Context, hidden Hidden, response string) (verdict, error)
	close func() error
}

func (s *singleStep) Reset(_ context.Context, req ResetRequest) (State, Object, error) {
	index, err := req.TaskIndex(s.length)
	if err != nil {
		return State{}, nil, err
	}
	question, hidden := s.task(index)
	return s.firstState(req, index, question, hidden)
}

func (s *singleStep) Step(ctx context.Context, state State, action Action) (StepResult, error) {
	v, err := s.grade(ctx, state.Hidden, action.Text)
	if err != nil {
		return StepResult{}, err
	}
	state.Metadata.Step++
	state.Metadata.IsTerminal = true
	return StepResult{NextState: state, Rewards: v.rewards(), Terminated: true, Info: Object{"extracted_answer": v.extracted}}, nil
}

func (s *singleStep) ComputeRewards(ctx context.Context, state State, action Action, _ State) (Rewards, error) {
	result, err := s.Step(ctx, state, action)
	return result.Rewards, err
}

func (s *singleStep) Close() error { return s.close() }

// expected is the part of a hidden state that answers are compared with.
type expected struct {
	Answer string   `json:"expected_answer" py:"required"`
	Others []string `json:"other_answers"`
}

// gradeAnswer returns a grade that extracts the answer and compares it.
func (b *base) gradeAnswer(same func(given, wanted string) bool) func(context.Context, Hidden, string) (verdict, error) {
	return func(_ context.Context, hidden Hidden, response string) (v verdict, err error) {
		var wanted expected
		if err := hidden.Decode(&wanted); err != nil {
			return v, err
		}
		if given, found := b.extractor.Extract(response); found {
			v.extracted = given
			v.passed = slices.ContainsFunc(append(wanted.Others, wanted.Answer), func(wanted string) bool { return same(given, wanted) })
		}
		return v, nil
	}
}

// tagInstruction returns text if the config leaves answers in the usual tags.
func (c Config) tagInstruction(text string) string {
	if c.AnswerExtractor != "tag_based" || len(c.AnswerExtractorConfig) > 0 || len(c.AnswerExtractors) > 0 {
		return ""
	}
	return text
}
