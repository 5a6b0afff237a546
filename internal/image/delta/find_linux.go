package delta

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// FindProgram returns the host's path of the executable file that a stack has at a path, or "". Links resolve within the stack.
func FindProgram(layers []string, name string) (string, error) {
	var o opener
	defer o.close()
	s := o.over(stack{}, layers...)
	if o.err != nil {
		return "", o.err
	}
	n, err := s.followLinks(name)
	if n == nil || n.kind() != unix.S_IFREG || n.Mode&0o111 == 0 {
		return "", err
	}
	return layers[slices.Index(s.layers, n.layer)] + n.path, nil
}

// followLinks returns nil if the path leads nowhere, or in circles.
func (s stack) followLinks(name string) (*node, error) {
	const maxSteps = 256
	at, rest := "/", strings.Split(name, "/")
	for range maxSteps {
		next := path.Join(at, rest[0])
		n, err := s.resolve(next)
		switch rest = rest[1:]; {
		case n == nil || err != nil:
			return nil, err
		case n.kind() == unix.S_IFLNK:
			target, err := n.target()
			if err != nil {
				return nil, err
			}
			if rest = append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
				at = "/"
			}
		case len(rest) == 0:
			return n, nil
		default:
			at = next
		}
	}
	return nil, nil
}
