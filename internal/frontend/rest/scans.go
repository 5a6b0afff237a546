package rest

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

func scanRoutes() []route {
	return []route{
		{
			method: http.MethodGet, path: "/v1/images/scan", name: "getImageScan", summary: "Get what the scanner last found in an image",
			query:  []parameter{{name: "name", required: true, doc: "The image's name."}},
			status: http.StatusOK, reply: jsonOf[api.Scan](), handle: getImageScan,
		},
		{
			method: http.MethodPost, path: "/v1/images/scan", name: "scanImage", summary: "Scan an image now",
			request: jsonOf[api.ScanRequest](), status: http.StatusOK, reply: jsonOf[api.Scan](), handle: scanImage,
		},
	}
}

func getImageScan(c *call) error { return c.reply(c.svc.GetImageScan(c.ctx, c.query.Get("name"))) }

func scanImage(c *call) error {
	req, err := decode[api.ScanRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.ScanImage(c.ctx, req))
}
