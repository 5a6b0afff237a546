package rest

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

func layerRoutes() []route {
	name := parameter{name: "name", required: true, doc: "The image's name."}
	return []route{
		{
			method: http.MethodPut, path: "/v1/layers", name: "importLayer", summary: "Store a tar as a layer or a data set",
			query: []parameter{
				name, {name: "path", doc: "The absolute path of the directory that gets the tar's contents. Default: /."},
				{name: "owner", doc: "uid or uid:gid, in numbers, for all of the contents. Default: the tar's owners."},
			},
			request: content{media: mediaBytes}, status: http.StatusOK, reply: jsonOf[api.Image](), handle: importLayer,
		},
		{
			method: http.MethodPost, path: "/v1/images/pin", name: "pinImage", summary: "Keep an image from eviction, and stream the progress of any pull",
			request: jsonOf[api.PullRequest](), status: http.StatusOK, reply: linesOf[api.PullEvent](), handle: pinImage,
		},
		{
			method: http.MethodDelete, path: "/v1/images/pin", name: "unpinImage", summary: "Let an image be evicted again",
			query: []parameter{name}, status: http.StatusNoContent, handle: unpinImage,
		},
	}
}

func importLayer(c *call) error {
	return c.reply(c.svc.ImportLayer(c.ctx, c.query.Get("name"), &c.body, api.LayerOptions{Path: c.query.Get("path"), Owner: c.query.Get("owner")}))
}

func pinImage(c *call) error { return c.streamPull(c.svc.PinImage) }

func unpinImage(c *call) error { return c.acknowledge(c.svc.UnpinImage(c.ctx, c.query.Get("name"))) }
