package service

import (
	"fmt"
	"time"
)

// Position sorts as text in the order of a list. A cursor is one, so it outlasts its item and means the same on every node.
func Position(created time.Time, id string) string {
	return fmt.Sprintf("%016x-%s", created.UnixNano(), id)
}
