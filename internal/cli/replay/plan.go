// Package replay runs a sandbox's trajectory again, and finds the first result that differs.
//
// Events are replayed in their recorded order. A command starts at its start event and is awaited
// at its end event, so commands that overlapped do so again.
package replay

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Plan is a trajectory made ready to run.
type Plan struct {
	// Create makes a sandbox like the recorded one, but outside its job and without its labels.
	Create api.CreateRequest
	steps  []*step
}

// step is a recorded event, decoded to exact bytes.
type step struct {
	api.Event
	command *command // that it starts, feeds, signals or ends
	late    []*step  // of an end: input and signals that were logged after it, though they came before
}

// command is one recorded exec or process.
type command struct {
	start *step
	end   *step // nil if it was still running
}

// NewPlan checks a trajectory, and matches its events to their commands.
func NewPlan(events []api.Event) (*Plan, error) {
	if len(events) == 0 || events[0].Type != api.EventCreated || events[0].Create == nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "the trajectory does not begin with a created event")
	}
	if events[0].Cut {
		return nil, api.Errorf(api.CodeInvalidRequest, "the created event was cut, as it was too large to keep, and cannot be replayed")
	}
	p := &Plan{Create: *events[0].Create}
	p.Create.Job, p.Create.Labels, p.Create.IdleTimeoutSeconds = "", nil, 0
	p.Create.OnIdle, p.Create.OnTTL, p.Create.Snapshots, p.Create.Secrets = "", "", nil, map[string]string{}
	for name := range events[0].Create.Secrets {
		p.Create.Secrets[name] = "[secret " + name + "]" // as the recorded output has it
	}
	// The recorded TTL may have been extended since.
	lived := events[len(events)-1].Time.Sub(events[0].Time).Seconds()
	p.Create.TTLSeconds = min(api.DefaultTTLSeconds+2*max(lived, 0), api.MaxTTLSeconds)

	named := map[string][]*command{}
	for _, event := range events {
		s, err := decode(event)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidRequest, "event %d: %w", event.Seq, err)
		}
		switch s.Type {
		case api.EventCreated:
			if len(p.steps) > 0 {
				return nil, api.Errorf(api.CodeInvalidRequest, "there is a second created event: replay one trajectory at a time")
			}
		case api.EventExecStarted, api.EventProcessStarted:
			s.command = &command{start: s}
			named[s.ExecID] = append(named[s.ExecID], s.command)
		case api.EventExecEnded, api.EventStdinWritten, api.EventSignalled:
			if s.command = latest(named[s.ExecID]); s.command == nil {
				continue // a cancel that found nothing, or the end of what a full trajectory left out
			}
			if end := s.command.end; end != nil {
				if s.Type != api.EventExecEnded {
					end.late = append(end.late, s)
				}
				continue
			}
			if s.Type == api.EventExecEnded {
				s.command.end = s
			}
		}
		p.steps = append(p.steps, s)
	}
	p.steps = slices.DeleteFunc(p.steps, func(s *step) bool { return s.command != nil && s.command.neverRan() })
	p.steps = slices.DeleteFunc(slices.Clone(p.steps), func(s *step) bool { return s.Type == api.EventSnapshot && !p.isReturnedTo(s) })
	return p, nil
}

// latest picks among the commands of one name: the last that is running, or else the last to end.
func latest(commands []*command) (found *command) {
	for _, c := range slices.Backward(commands) {
		if c.end == nil {
			return c
		}
		if found == nil || c.end.Seq > found.end.Seq {
			found = c
		}
	}
	return found
}

// decode returns an event with exact bytes in it, and leaves the original alone.
func decode(event api.Event) (*step, error) {
	var missing bool
	switch event.Type {
	case api.EventExecStarted:
		missing = event.Exec == nil
	case api.EventProcessStarted:
		missing = event.Process == nil
	case api.EventReset:
		missing = event.Reset == nil
	case api.EventExecEnded:
		missing = event.Result == nil && event.Error == nil
	case api.EventStdinWritten, api.EventFileWritten, api.EventArchiveWritten:
		missing = event.Data == nil
	case api.EventDirectoryMade, api.EventPathMoved, api.EventPathRemoved:
		missing = event.Change == nil
	}
	if missing && (!event.Cut || event.Type == api.EventExecEnded) {
		return nil, fmt.Errorf("it is of type %s, and does not say what happened", event.Type)
	}
	var encoded []*string
	if event.Exec != nil {
		event.Exec = new(*event.Exec)
		encoded = append(encoded, &event.Exec.Stdin)
	}
	if event.Result != nil {
		event.Result = new(*event.Result)
		encoded = append(encoded, &event.Result.Stdout, &event.Result.Stderr)
	}
	if event.Data != nil {
		event.Data = new(*event.Data)
		encoded = append(encoded, &event.Data.Content)
	}
	if event.Encoding == api.EncodingBase64 {
		for _, text := range encoded {
			exact, err := base64.StdEncoding.DecodeString(*text)
			if err != nil {
				return nil, fmt.Errorf("decode its content: %w", err)
			}
			*text = string(exact)
		}
	}
	return &step{Event: event}, nil
}

// name is the command's exec ID in the replay. Recorded ones may repeat, and a late cancel of one
// command would then hit the next.
func (c *command) name() string { return "replay-" + strconv.FormatInt(c.start.Seq, 10) }

// neverRan reports whether the command was turned away for a reason of that moment alone.
func (c *command) neverRan() bool {
	switch {
	case c.end == nil:
		return false
	case c.end.Error != nil:
		return slices.Contains([]api.Code{api.CodeExecExists, api.CodeTooManyOperations, api.CodeNodeFull}, c.end.Error.Code)
	}
	return c.end.Result.Outcome == api.OutcomeCancelled && c.end.Result.DurationMS == 0
}

// resultUnknown reports whether the caller, the sandbox or the node went away before the command's end.
func (c *command) resultUnknown() bool {
	failure := c.end.Error
	return failure != nil && (failure.Blame == api.BlamePlatform ||
		slices.Contains([]api.Code{api.CodeSandboxNotFound, api.CodeSandboxLost, api.CodeSandboxReset, api.CodeCancelled}, failure.Code))
}

// describe says what a step is about, for a person.
func (s *step) describe() string {
	if s.command != nil {
		s = s.command.start
	}
	switch {
	case s.Exec != nil:
		return excerpt(s.Exec.Command+strings.Join(s.Exec.Argv, " "), 0)
	case s.Process != nil:
		return excerpt(s.Process.Command+strings.Join(s.Process.Argv, " "), 0)
	case s.Data != nil:
		return "the upload to " + excerpt(s.Data.Path, 0)
	case s.Change != nil:
		return "the change to " + excerpt(s.Change.Path, 0)
	}
	return string(s.Type)
}
