package mcp

import (
	"context"
	"encoding/base64"
	"io"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

const maxFileBytes = 8 << 20

var errFileTooLarge = api.Errorf(api.CodeTooLarge, "the file is or would be over %d MiB: use sandbox_run for it", maxFileBytes>>20)

type writeInput struct {
	SandboxID string `json:"sandbox_id"`
	Path      string `json:"path" jsonschema:"An absolute path."`
	Content   string `json:"content" jsonschema:"All that the file is to hold."`
	Base64    bool   `json:"base64,omitempty" jsonschema:"The content is in base64, for a binary file."`
}

type writeOutput struct {
	BytesWritten int `json:"bytes_written"`
}

func (s *session) write(ctx context.Context, in writeInput) (out writeOutput, err error) {
	if in.Base64 {
		data, err := base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return out, invalid("content: %w", err)
		}
		in.Content = string(data)
	}
	if len(in.Content) > maxFileBytes {
		return out, errFileTooLarge
	}
	if err := s.checkFile(ctx, in.SandboxID, in.Path); err != nil {
		return out, err
	}
	if err := s.writing.Acquire(ctx, 1); err != nil {
		return out, err
	}
	defer s.writing.Release(1)
	return writeOutput{len(in.Content)}, s.svc.WriteFile(ctx, in.SandboxID, in.Path, strings.NewReader(in.Content), api.FileOptions{})
}

type editInput struct {
	SandboxID  string `json:"sandbox_id"`
	Path       string `json:"path" jsonschema:"An absolute path."`
	OldString  string `json:"old_string" jsonschema:"The text to replace, exactly as the file has it, white space included."`
	NewString  string `json:"new_string" jsonschema:"What to put in its place. Empty deletes it."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
}

type editOutput struct {
	Replacements int `json:"replacements"`
	Line         int `json:"line" jsonschema:"Where the first begins."`
}

func (s *session) edit(ctx context.Context, in editInput) (out editOutput, err error) {
	switch in.OldString {
	case "":
		return out, invalid("old_string is empty: to make a file, use sandbox_write")
	case in.NewString:
		return out, invalid("old_string and new_string are the same")
	}
	if err := s.checkFile(ctx, in.SandboxID, in.Path); err != nil {
		return out, err
	}
	if err := s.writing.Acquire(ctx, 1); err != nil {
		return out, err
	}
	defer s.writing.Release(1)
	file, err := s.svc.ReadFile(ctx, in.SandboxID, in.Path)
	if err != nil {
		return out, err
	}
	defer file.Close()
	before, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return out, err
	}
	after, out, err := in.apply(string(before))
	if err != nil {
		return out, err
	}
	return out, s.svc.WriteFile(ctx, in.SandboxID, in.Path, strings.NewReader(after), api.FileOptions{})
}

func (in editInput) apply(before string) (after string, out editOutput, err error) {
	lineAt := func(offset int) int { return 1 + strings.Count(before[:offset], "\n") }
	// Two that overlap count as one, but are no less ambiguous.
	count, first, last := strings.Count(before, in.OldString), strings.Index(before, in.OldString), strings.LastIndex(before, in.OldString)
	switch {
	case len(before) > maxFileBytes || len(before)+count*(len(in.NewString)-len(in.OldString)) > maxFileBytes:
		return "", out, errFileTooLarge
	case count == 0 && strings.Contains(before, strings.ReplaceAll(in.OldString, "\n", "\r\n")):
		return "", out, invalid(`old_string is not in the file, whose lines end in \r\n: end yours likewise`)
	case count == 0:
		return "", out, invalid("old_string is not in the file: read the file, and copy the text exactly, white space included")
	case first != last && !in.ReplaceAll:
		return "", out, invalid("old_string occurs more than once, first on line %d and last on line %d: add the text around it, or set replace_all", lineAt(first), lineAt(last))
	}
	return strings.ReplaceAll(before, in.OldString, in.NewString), editOutput{count, lineAt(first)}, nil
}
