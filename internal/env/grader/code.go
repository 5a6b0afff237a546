package grader

import (
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const declarations = `(?:async )?def \w+ *[(\[]|class \w+ *[(:\[]|import [\w.]+ *(?:$|[,;#]|as )|from [\w.]+ import `

var (
	declaration  = pattern.Lazy(`(?m)^(?:` + declarations + `)`)
	definition   = pattern.Lazy(`(?m)^(?:(?:async +)?def +(\w+)|class +(\w+)|(\w+) *=)`)
	statement    = pattern.Lazy(`^(?:` + declarations + `|[\s#@)\]}]|""|$|[\w.\[\]]+(?:, *\w+)*(?: *:[^=]+)? *=|[\w.]+\(|(?:if|elif|else|try|except|finally|for|while|with)\b.*:\s*$)`)
	longString   = pattern.Lazy(`(?s)[rRuU]?(?:""".*?"""|'''.*?''')`)
	futureImport = pattern.Lazy(`(?m)^from __future__ import [\w, ]+$`)
	returns      = pattern.Lazy(`\b(?:return|yield)\b`)
	outerReturn  = pattern.Lazy(`(?m)^(?:return|yield)\b`)
	identifier   = pattern.Lazy(`^\w*`)
)

// Code returns the program that a response stands for. The response may hold fenced blocks or <answer>
// tags, and its code may be whole definitions or the body that the prompt stops before. A prompt that
// is code comes first in the program, so the answer has its imports and helpers.
func Code(task Task, response string) string {
	entry := entryName(task)
	code := chooseBlock(fencedBlocks(untagged(unixLines(response))), entry)
	prompt := promptCode(task)
	whole := dedent(code, indentOf(firstStatement(code)))
	switch {
	case prompt == "":
		return whole
	case defines(whole, entry) && !outerReturn().MatchString(whole) && (code == whole || !endsInClass(prompt)):
		return joinDefinitions(prompt, whole)
	case code != whole:
		return prompt + code
	case returns().MatchString(code):
		return prompt + indentBody(code, bodyIndent(prompt))
	}
	return joinDefinitions(prompt, code)
}

func unixLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// entryName returns the name that the answer must define: Solution, for Solution().solve.
func entryName(task Task) string { return identifier().FindString(strings.TrimSpace(task.EntryPoint)) }

// defines reports whether code defines name at its top level or, with no name, any function or class.
func defines(code, name string) bool {
	return slices.ContainsFunc(definition().FindAllStringSubmatch(code, -1), func(match []string) bool {
		if name == "" {
			return match[3] == ""
		}
		return slices.Contains(match[1:], name)
	})
}

func chooseBlock(blocks []string, entry string) string {
	for _, block := range slices.Backward(blocks) {
		if defines(dedent(block, indentOf(firstStatement(block))), entry) {
			return block
		}
	}
	return blocks[len(blocks)-1]
}

// promptCode returns the prompt if it is Python, or else its fenced block that declares the entry
// point. It ends with one newline, and is empty for prose.
func promptCode(task Task) string {
	code := unixLines(task.Prompt)
	if !isPython(code) {
		entry := entryName(task)
		code = chooseBlock(fencedBlocks(code), entry)
		if entry == "" || !defines(code, entry) || !isPython(code) {
			return ""
		}
	}
	return strings.TrimRight(code, " \t\n") + "\n"
}

func isPython(text string) bool {
	text = longString().ReplaceAllString(text, `""`)
	for line := range strings.SplitSeq(text, "\n") {
		if !statement().MatchString(line) {
			return false
		}
	}
	return declaration().MatchString(text)
}

func endsInClass(prompt string) bool {
	found := definition().FindAllString(prompt, -1)
	return len(found) > 0 && strings.HasPrefix(found[len(found)-1], "class ")
}

func joinDefinitions(prompt, code string) string {
	if opensBlock(prompt) {
		prompt += bodyIndent(prompt) + "pass\n"
	}
	var first strings.Builder // Python takes these only at the top
	for _, line := range futureImport().FindAllString(code, -1) {
		first.WriteString(line + "\n")
	}
	return first.String() + prompt + "\n" + futureImport().ReplaceAllString(code, "")
}

func lastLine(text string) string {
	text = strings.TrimRight(text, " \t\n")
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// opensBlock reports whether the last statement of code ends with a colon.
func opensBlock(code string) bool {
	for _, line := range slices.Backward(strings.Split(code, "\n")) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" {
			return strings.HasSuffix(line, ":")
		}
	}
	return false
}

func bodyIndent(prompt string) string {
	last := lastLine(longString().ReplaceAllString(prompt, `""`))
	if opensBlock(last) {
		return indentOf(last) + "    "
	}
	return indentOf(last)
}

// indentBody indents a body that was written at the margin, or whose first line alone was trimmed.
func indentBody(body, indent string) string {
	body = strings.TrimLeft(body, "\n")
	first, rest, _ := strings.Cut(body, "\n")
	trimmed := !opensBlock(first) || len(indentOf(firstStatement(rest))) > len(indent)
	for line := range strings.Lines(rest) {
		trimmed = trimmed && (strings.HasPrefix(line, indent) || strings.TrimSpace(line) == "")
	}
	if trimmed {
		return indent + body
	}
	return indent + strings.ReplaceAll(body, "\n", "\n"+indent)
}

func firstStatement(code string) string {
	for line := range strings.Lines(code) {
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			return line
		}
	}
	return ""
}

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

func dedent(code, indent string) string {
	var out strings.Builder
	for line := range strings.Lines(code) {
		out.WriteString(strings.TrimPrefix(line, indent))
	}
	return out.String()
}
