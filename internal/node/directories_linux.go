package node

import (
	"context"
	"io"
	"math"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func checkPlace(path, user string) (wire.Place, error) {
	return wire.Place{Path: path, User: user}, firstError(checkPath(path), checkText("user", user, api.MaxNameBytes))
}

// Stat describes what is at a path.
func (n *Node) Stat(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	place, err := checkPlace(req.Path, req.User)
	if err != nil {
		return nil, err
	}
	s, err := n.use(ctx, id)
	if err != nil {
		return nil, err
	}
	defer s.done()
	return n.askForFile(ctx, s, &wire.Stat{Place: place})
}

func (n *Node) askForFile(ctx context.Context, s *generation, req wire.Request) (info *api.FileInfo, err error) {
	var reply wire.FileInfo
	if err = s.guest.Call(ctx, req, &reply); err == nil {
		info, err = reply.Checked()
	}
	return info, n.explain(s, err)
}

// ListDir returns what a directory holds.
func (n *Node) ListDir(ctx context.Context, id string, req api.DirRequest) (*api.DirListing, error) {
	place, err := checkPlace(req.Path, req.User)
	if err := firstError(err, checkRange("depth", int64(req.Depth), 1, math.MaxUint32)); err != nil {
		return nil, err
	}
	listing := &api.DirListing{Entries: []api.FileInfo{}}
	err = n.readRecords(ctx, id, &wire.ListDir{Place: place, Depth: int64(req.Depth)}, func(records io.Reader) error {
		counted := &io.LimitedReader{R: records, N: api.MaxDirBytes + 1}
		for {
			var entry wire.FileInfo
			switch err := wire.ReadRecord(counted, &entry); {
			case counted.N == 0 || (err == nil && len(listing.Entries) == api.MaxDirEntries):
				return api.Errorf(api.CodeTooLarge, "the listing has over %d MiB or %d entries: ask for less depth, or a directory further down", api.MaxDirBytes>>20, api.MaxDirEntries)
			case err == io.EOF: //nolint:errorlint // io.Reader's contract
				return nil
			case err != nil:
				return err
			}
			info, err := entry.Checked()
			if err != nil {
				return err
			}
			listing.Entries = append(listing.Entries, *info)
		}
	})
	if err != nil {
		return nil, err
	}
	return listing, nil
}

// readRecords has read take the guest's answer, once that has begun without error.
func (n *Node) readRecords(ctx context.Context, id string, req wire.Request, read func(io.Reader) error) error {
	s, err := n.use(ctx, id)
	if err != nil {
		return err
	}
	defer s.done()
	records, err := s.guest.Download(ctx, req)
	if err == nil {
		defer records.Close()
		err = read(records)
	}
	return n.explain(s, err)
}

// WatchDir passes the changes in a directory to emit.
func (n *Node) WatchDir(ctx context.Context, id string, req api.WatchRequest, emit func(api.FileEvent) error) error {
	place, err := checkPlace(req.Path, req.User)
	if err != nil {
		return err
	}
	return n.readRecords(ctx, id, &wire.WatchDir{Place: place, Recursive: req.Recursive, Describe: req.Describe}, func(records io.Reader) error {
		for event := (api.FileEvent{Type: api.WatchStarted}); ; {
			var next wire.FileEvent
			err := firstError(emit(event), ctx.Err())
			if err == nil {
				err = wire.ReadRecord(records, &next)
				if err == io.EOF { //nolint:errorlint // io.Reader's contract
					err = wire.ErrProtocol // a watch has no good end
				}
			}
			if err == nil {
				event, err = next.Checked()
			}
			if err != nil {
				return err
			}
		}
	})
}

// MakeDir makes a directory and its parents.
func (n *Node) MakeDir(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	place, err := checkPlace(req.Path, req.User)
	if err != nil {
		return nil, err
	}
	return changeFiles(ctx, n, id, api.EventDirectoryMade, api.PathChange{Path: req.Path, User: req.User}, func(ctx context.Context, s *generation) (*api.FileInfo, error) {
		return n.askForFile(ctx, s, &wire.MakeDir{Place: place})
	})
}

// Move renames a file or directory.
func (n *Node) Move(ctx context.Context, id string, req api.MoveRequest) (*api.FileInfo, error) {
	if req.From == "" || req.To == "" {
		return nil, invalid("from and to are required")
	}
	place, err := checkPlace(req.From, req.User)
	if err := firstError(err, checkPath(req.To)); err != nil {
		return nil, err
	}
	return changeFiles(ctx, n, id, api.EventPathMoved, api.PathChange{Path: req.From, To: req.To, User: req.User}, func(ctx context.Context, s *generation) (*api.FileInfo, error) {
		return n.askForFile(ctx, s, &wire.Move{Place: place, To: req.To})
	})
}

// Remove removes a file, or a directory with all that is in it.
func (n *Node) Remove(ctx context.Context, id string, req api.PathRequest) error {
	place, err := checkPlace(req.Path, req.User)
	if err != nil {
		return err
	}
	_, err = changeFiles(ctx, n, id, api.EventPathRemoved, api.PathChange{Path: req.Path, User: req.User}, func(ctx context.Context, s *generation) (*acknowledged, error) {
		if err := s.guest.Call(ctx, &wire.Remove{Place: place}, nil); err != nil {
			return nil, n.explain(s, err)
		}
		return &acknowledged{true}, nil
	})
	return err
}

// changeFiles does work once for an idempotency key, and puts it in the trajectory.
func changeFiles[T any](ctx context.Context, n *Node, id string, kind api.EventType, change api.PathChange, work func(context.Context, *generation) (*T, error)) (*T, error) {
	c, err := callOf(ctx, string(kind)+" "+id, nil, change.Path, change.To, change.User)
	if err != nil {
		return nil, err
	}
	return outliving(ctx, c, func(ctx context.Context) (*T, error) {
		return once(ctx, n, c, keeping{sandbox: id}, func() (*T, error) {
			s, err := n.use(ctx, id)
			if err != nil {
				return nil, err
			}
			defer s.done()
			event := api.Event{Type: kind, Change: &change}
			result, err := work(ctx, s)
			if err != nil {
				event.Error = service.AsError(err)
			}
			n.note(s.sandbox, event)
			return result, err
		})
	})
}
