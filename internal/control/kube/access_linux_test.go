package kube_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (t *trial) newKey(project string) *api.Key {
	t.Helper()
	key, err := t.Gateways[0].CreateKey(t.Context(), api.KeyRequest{Project: project})
	t.ok(err)
	t.awaitKey(key, "")
	return key
}

func (t *trial) with(key *api.Key, gateway int) *client.Client {
	c, err := t.Gateways[gateway].Connect(key.Secret)
	t.ok(err)
	return c
}

func (t *trial) awaitProject(name string, quota api.Quota) {
	t.Helper()
	for _, gateway := range t.Gateways {
		t.await(gateway.Name+" has the project", func(ctx context.Context) error {
			list, err := gateway.ListProjects(ctx)
			if err == nil && !slices.ContainsFunc(list.Projects, func(p api.Project) bool { return p.Name == name && p.Quota == quota }) {
				err = fmt.Errorf("it has %+v", list.Projects)
			}
			return err
		})
	}
}

func projectsAreResources(t *trial) {
	ctx := t.Context()
	for name, spec := range map[string]object{"dotted.name": {}, "negative": {"quota": object{"cpus": -1}}} {
		if err := t.apply("Project", name, spec); statusOf(err) != http.StatusUnprocessableEntity {
			t.Errorf("the project %s: %v", name, err)
		}
	}
	t.ok(t.apply("Project", "red", object{"quota": object{"sandboxes": 1}}))
	t.awaitProject("red", api.Quota{Sandboxes: 1})
	key := t.newKey("red")
	box, err := t.with(key, 0).Create(ctx, api.CreateRequest{})
	t.ok(err)
	if extra, err := t.with(key, 1).Create(ctx, api.CreateRequest{}); api.CodeOf(err) != api.CodeQuotaExceeded {
		if err == nil {
			t.ok(t.Gateways[0].Destroy(ctx, extra.ID))
		}
		t.Errorf("a create beyond the quota, through the other gateway: %v", err)
	}
	t.ok(t.with(key, 1).Destroy(ctx, box.ID))

	_, err = t.Gateways[1].SetProject(ctx, api.Project{Name: "red", Quota: api.Quota{CPUs: 1.5, MemoryMB: 512}})
	t.ok(err)
	var stored struct{ Spec object }
	if t.admin(http.MethodGet, "projects/red", nil, &stored); fmt.Sprint(stored.Spec) != "map[quota:map[cpus:1.5 memoryMB:512]]" {
		t.Errorf("the resource has %v", stored.Spec)
	}
	t.awaitKey(key, "")

	// No garbage collector runs here, so the key's Secret is still there when the name is taken again.
	t.admin(http.MethodDelete, "projects/red", nil, nil)
	t.ok(t.apply("Project", "red", object{}))
	t.awaitProject("red", api.Quota{})
	t.awaitKey(key, api.CodeUnauthorized)
	key = t.newKey("red")
	t.ok(t.Gateways[1].DeleteProject(ctx, "red"))
	t.awaitKey(key, api.CodeUnauthorized)
}

func keysAreSecrets(t *trial) {
	byAPI, byOperator := t.newKey(""), t.newKey("")
	stored, err := t.Secret(t.Context(), "sandlot-"+byAPI.ID, "key-v1.json")
	if t.ok(err); !strings.Contains(stored, byAPI.ID) || strings.Contains(stored, strings.TrimPrefix(byAPI.Secret, "e2b_")) {
		t.Errorf("the Secret should have the key's ID and not the key: %s", stored)
	}
	t.ok(t.Gateways[1].RevokeKey(t.Context(), byAPI.ID))
	t.awaitKey(byAPI, api.CodeUnauthorized)
	t.awaitKey(byOperator, "")
	t.admin(http.MethodDelete, "secrets/sandlot-"+byOperator.ID, nil, nil)
	t.awaitKey(byOperator, api.CodeUnauthorized)

	t.ok(t.Gateways[0].RevokeKey(t.Context(), "api-key"))
	t.admin(http.MethodGet, "secrets/sandlot-api-key", nil, nil) // no ID names another Secret
}

func imageNamesAreClaimedOnEveryGateway(t *trial) {
	ctx := t.Context()
	_, err := t.Gateways[0].SetProject(ctx, api.Project{Name: "blue"})
	t.ok(err)
	key := t.newKey("blue")
	_, err = t.with(key, 0).ImportImage(ctx, "mine", bytes.NewReader(imagetest.Tar(t, imagetest.File("a", "b"))))
	t.ok(err)
	testenv.Eventually(t, "the other gateway lists the image", func() bool {
		list, err := t.with(key, 1).ListImages(ctx)
		t.ok(err)
		return slices.ContainsFunc(list.Images, func(image api.Image) bool { return strings.Contains(image.Name, "mine") })
	})
	count := func() int {
		var claims struct{ Items []object }
		t.admin(http.MethodGet, "imageclaims", nil, &claims)
		return len(claims.Items)
	}
	held := count()
	if t.ok(t.with(key, 1).RemoveImage(ctx, "mine")); held != 1 || count() != 0 {
		t.Errorf("%d claims with the image, and %d after it", held, count())
	}
	t.ok(t.Gateways[0].DeleteProject(ctx, "blue"))
}
