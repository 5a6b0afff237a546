package rest

import (
	"errors"
	"net/http"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

func directoryRoutes() []route {
	const files = "/v1/sandboxes/{id}/files"
	userParameter := parameter{name: "user", doc: "Has the home that ~ stands for. Default: the sandbox's user."}
	return []route{
		{
			method: http.MethodGet, path: files + "/stat", name: "stat", summary: "Describe a file, directory or link",
			query: []parameter{pathParameter, userParameter}, status: http.StatusOK, reply: jsonOf[api.FileInfo](), handle: stat,
		},
		{
			method: http.MethodGet, path: files + "/list", name: "listDir", summary: "List a directory",
			query:  []parameter{pathParameter, userParameter, {name: "depth", kind: "integer", doc: "How many levels to list. Default: 1."}},
			status: http.StatusOK, reply: jsonOf[api.DirListing](), handle: listDir,
		},
		{
			method: http.MethodGet, path: files + "/watch", name: "watchDir", summary: "Stream the changes in a directory",
			query: []parameter{
				pathParameter, userParameter,
				{name: "recursive", kind: "boolean", doc: "Take in the directories beneath, new ones too."},
				{name: "describe", kind: "boolean", doc: "Give each event its file's info."},
			},
			status: http.StatusOK, reply: linesOf[api.WatchEvent](), handle: watchDir,
		},
		{
			method: http.MethodPost, path: files + "/mkdir", name: "makeDir", summary: "Make a directory and its parents",
			request: jsonOf[api.PathRequest](), status: http.StatusCreated, reply: jsonOf[api.FileInfo](), handle: makeDir,
		},
		{
			method: http.MethodPost, path: files + "/move", name: "move", summary: "Rename a file or directory",
			request: jsonOf[api.MoveRequest](), status: http.StatusOK, reply: jsonOf[api.FileInfo](), handle: move,
		},
		{
			method: http.MethodPost, path: files + "/remove", name: "remove", summary: "Remove a file or a whole directory, if it exists",
			request: jsonOf[api.PathRequest](), status: http.StatusNoContent, handle: remove,
		},
	}
}

func stat(c *call) error {
	return c.reply(c.svc.Stat(c.ctx, c.sandboxID(), api.PathRequest{Path: c.query.Get("path"), User: c.query.Get("user")}))
}

func listDir(c *call) error {
	depth, err := queryValue(c, "depth", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	return c.reply(c.svc.ListDir(c.ctx, c.sandboxID(), api.DirRequest{Path: c.query.Get("path"), User: c.query.Get("user"), Depth: depth}))
}

func watchDir(c *call) error {
	recursive, err := queryValue(c, "recursive", "true or false", strconv.ParseBool)
	describe, otherErr := queryValue(c, "describe", "true or false", strconv.ParseBool)
	if err := errors.Join(err, otherErr); err != nil {
		return err
	}
	req := api.WatchRequest{Path: c.query.Get("path"), User: c.query.Get("user"), Recursive: recursive, Describe: describe}
	err = c.svc.WatchDir(c.ctx, c.sandboxID(), req, func(event api.FileEvent) error { return c.sendLine(api.WatchEvent{Event: &event}) })
	if c.begun {
		return c.sendLine(api.WatchEvent{Error: c.problem(err)})
	}
	return err
}

func makeDir(c *call) error {
	req, err := decode[api.PathRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.MakeDir(c.ctx, c.sandboxID(), req))
}

func move(c *call) error {
	req, err := decode[api.MoveRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.Move(c.ctx, c.sandboxID(), req))
}

func remove(c *call) error {
	req, err := decode[api.PathRequest](c)
	if err != nil {
		return err
	}
	return c.acknowledge(c.svc.Remove(c.ctx, c.sandboxID(), req))
}
