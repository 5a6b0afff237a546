package trajectory

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// Redactor keeps a sandbox's secrets out of what is stored. A nil one knows none.
type Redactor struct {
	secrets      map[string]string
	redact, hide *strings.Replacer
}

// In hidden text, the escape byte stands before itself, or on both sides of a secret's name.
const escape = "\x00"

var hiddenPattern = pattern.Lazy("\x00[^\x00]*\x00")

// placeholder leaves out what follows an equals sign, which tells a name's values apart.
func placeholder(name string) string {
	name, _, _ = strings.Cut(name, "=")
	return "[secret " + name + "]"
}

// NewRedactor takes values by name, neither with a NUL byte. It returns nil for none.
func NewRedactor(secrets map[string]string) *Redactor {
	if len(secrets) == 0 {
		return nil
	}
	// The longest first, as one may start with another.
	names := slices.SortedFunc(maps.Keys(secrets), func(a, b string) int { return cmp.Or(len(secrets[b])-len(secrets[a]), strings.Compare(a, b)) })
	redact, hide := []string{}, []string{escape, escape + escape}
	for _, name := range names {
		redact, hide = append(redact, secrets[name], placeholder(name)), append(hide, secrets[name], escape+name+escape)
	}
	return &Redactor{maps.Clone(secrets), strings.NewReplacer(redact...), strings.NewReplacer(hide...)}
}

// Text returns text with a placeholder for each secret.
func (r *Redactor) Text(text string) string {
	if r == nil {
		return text
	}
	return r.redact.Replace(text)
}

// Hide returns text without the secrets, in a form for Reveal.
func (r *Redactor) Hide(text string) string { return r.hide.Replace(text) }

// Reveal undoes Hide. A secret that r lacks shows as in a trajectory.
func (r *Redactor) Reveal(hidden string) string {
	return hiddenPattern().ReplaceAllStringFunc(hidden, func(marker string) string {
		name := marker[1 : len(marker)-1]
		switch {
		case name == "":
			return escape
		case r != nil && r.secrets[name] != "":
			return r.secrets[name]
		}
		return placeholder(name)
	})
}

// RedactAtCut replaces the parts of secrets that end the head, or start the tail, of output that was cut in the middle.
func (r *Redactor) RedactAtCut(result *api.ExecResult) {
	if r == nil || !result.Truncated {
		return
	}
	redact := func(output string, written int64) string {
		if int64(len(output)) >= written {
			return output
		}
		head, tail := output[:len(output)-len(output)/2], output[len(output)-len(output)/2:]
		for name, value := range r.secrets {
			for size := len(value) - 1; size >= api.MinSecretBytes; size-- {
				if rest, found := strings.CutSuffix(head, value[:size]); found {
					head = rest + placeholder(name)
				}
				if rest, found := strings.CutPrefix(tail, value[len(value)-size:]); found {
					tail = placeholder(name) + rest
				}
			}
		}
		return head + tail
	}
	result.Stdout, result.Stderr = redact(result.Stdout, result.StdoutBytes), redact(result.Stderr, result.StderrBytes)
}

// Event returns a copy of e with a placeholder for each secret. It is cut if that has changed what was sent or printed.
func (r *Redactor) Event(e api.Event) api.Event {
	if r == nil {
		return e
	}
	text := func(fields ...*string) {
		for _, field := range fields {
			if redacted := r.redact.Replace(*field); redacted != *field {
				*field, e.Cut = redacted, true
			}
		}
	}
	values := func(field *map[string]string) {
		*field = maps.Clone(*field)
		for name, value := range *field {
			text(&value)
			(*field)[name] = value
		}
	}
	command := func(line, cwd *string, argv *[]string, env *map[string]string) {
		text(line, cwd)
		values(env)
		*argv = slices.Clone(*argv)
		for i := range *argv {
			text(&(*argv)[i])
		}
	}
	text(&e.Detail)
	if detach(&e.Create) {
		values(&e.Create.Env)
		e.Create.Secrets = map[string]string{}
		for name := range r.secrets {
			e.Create.Secrets[name] = ""
		}
	}
	if detach(&e.Exec) {
		command(&e.Exec.Command, &e.Exec.Cwd, &e.Exec.Argv, &e.Exec.Env)
		text(&e.Exec.Stdin)
	}
	if detach(&e.Process) {
		command(&e.Process.Command, &e.Process.Cwd, &e.Process.Argv, &e.Process.Env)
	}
	if detach(&e.Result) {
		r.RedactAtCut(e.Result)
		text(&e.Result.Stdout, &e.Result.Stderr)
	}
	if detach(&e.Activity) {
		command(&e.Activity.Path, &e.Activity.Address, &e.Activity.Argv, new(map[string]string))
		text(&e.Activity.Program)
	}
	if detach(&e.Finding) {
		text(&e.Finding.Command, &e.Finding.Evidence)
	}
	if detach(&e.Error) {
		text(&e.Error.Detail)
	}
	if detach(&e.Change) {
		text(&e.Change.Path, &e.Change.To)
	}
	if detach(&e.Data) {
		values(&e.Data.Attributes)
		if text(&e.Data.Content, &e.Data.Path); e.Cut && e.Data.Content != "" {
			e.Data.SHA256 = "" // it would confirm a guess
		}
	}
	return e
}

// detach points a field at a copy, and reports whether it has a value.
func detach[T any](field **T) bool {
	if *field != nil {
		*field = new(**field)
	}
	return *field != nil
}
