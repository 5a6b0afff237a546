package cli_test

import (
	"bytes"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func TestAProjectSeesOnlyItsOwnImagesScans(t *testing.T) {
	scanner := it.NewScanner(t)
	scanner.Learn(t, "xz", "LOW")
	policy := it.Policy(t, "allow_imports: true", "scan: {max_severity: low, command: "+scanner.Command()+"}")
	server, admin, url := newUser(t).serveWith("--monitor=false", "--image-policy", policy)
	defer server.stop()
	own, key := admin.project("proj")
	other, _ := admin.project("other")
	image, err := connect(t, url, key).ImportImage(t.Context(), "task", bytes.NewReader(it.Tar(t, it.File("packages/xz", ""))))
	check(t, err)
	for _, args := range [][]string{{"image", "scan", "--json", "task"}, {"image", "scan", "--json", "--now", "task"}} {
		scan := parse[api.Scan](t, own.ok(args...))
		equal(t, "the image", scan.ImageID, image.ID)
		equal(t, "the finding", scan.Vulnerabilities[0].ID, "CVE-xz")
		other.refused(api.CodeImageNotFound, args...)
	}
	equal(t, "the scanner's runs", scanner.Runs(), 2)
}
