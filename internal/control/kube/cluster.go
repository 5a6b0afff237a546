// Package kube keeps a cluster's membership, projects, keys, pools and leadership in one namespace of Kubernetes.
// Readers are served from memory, so an API server that is down stops only changes.
//
// Of client-go it takes the credentials and the transport. The typed clients and k8s.io/api would double the
// program's build, so the few objects in use are declared here.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandlot-rl/sandlot/api"
)

// Group is that of the custom resources, and the prefix of the labels and annotations.
const Group = "sandlot-rl.github.io"

const (
	callLimit  = 5 * time.Second
	retryPause = time.Second
	// roleLabel tells Sandlot's Leases and Secrets from others.
	roleLabel = Group + "/role"
)

type kind struct{ apiVersion, name, plural string }

var (
	leases      = kind{"coordination.k8s.io/v1", "Lease", "leases"}
	secrets     = kind{"v1", "Secret", "secrets"}
	forecasts   = kind{Group + "/v1alpha1", "Forecast", "forecasts"}
	pools       = kind{Group + "/v1alpha1", "Pool", "pools"}
	projects    = kind{Group + "/v1alpha1", "Project", "projects"}
	imageClaims = kind{Group + "/v1alpha1", "ImageClaim", "imageclaims"}
)

// header starts every object.
type header struct {
	meta.TypeMeta
	Metadata meta.ObjectMeta `json:"metadata"`
}

func (h header) head() header { return h }

func (k kind) header(name string) header {
	return header{meta.TypeMeta{APIVersion: k.apiVersion, Kind: k.name}, meta.ObjectMeta{Name: name}}
}

// owner has Kubernetes delete an object along with this one.
func (k kind) owner(h header) []meta.OwnerReference {
	return []meta.OwnerReference{{APIVersion: k.apiVersion, Kind: k.name, Name: h.Metadata.Name, UID: h.Metadata.UID}}
}

// Cluster is a connection to one namespace.
type Cluster struct {
	client    *rest.RESTClient
	namespace string
	log       *slog.Logger

	closing context.Context
	close   context.CancelFunc
	busy    sync.WaitGroup
}

// InPod reports whether Kubernetes has started this process.
func InPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// Open uses the server and namespace of a kubeconfig file's current context, or with no file the pod's own. It calls nobody.
func Open(kubeconfig string, log *slog.Logger) (*Cluster, error) {
	c := &Cluster{log: log}
	config, namespace, err := credentials(kubeconfig)
	if err == nil {
		scheme := runtime.NewScheme()
		meta.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"}) // for the server's errors
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		config.UserAgent, config.QPS, config.WarningHandler = "sandlot", -1, rest.NoWarnings{}
		c.client, err = rest.UnversionedRESTClientFor(config)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "find Kubernetes by %s: %w", cmp.Or(kubeconfig, "the pod's service account"), err)
	}
	c.namespace = namespace
	c.closing, c.close = context.WithCancel(context.Background())
	return c, nil
}

func credentials(kubeconfig string) (_ *rest.Config, namespace string, _ error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		text, errNamespace := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
		return config, strings.TrimSpace(string(text)), cmp.Or(err, errNamespace)
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, "", err
	}
	current := clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{})
	config, err := current.ClientConfig()
	namespace, _, errNamespace := current.Namespace()
	return config, namespace, cmp.Or(err, errNamespace)
}

// Close stops all that runs in the background, and hands on the leadership.
func (c *Cluster) Close() {
	c.close()
	c.busy.Wait()
}

// at aims a request at a kind of object. It is tried once.
func (c *Cluster) at(r *rest.Request, k kind) *rest.Request {
	root := "/apis"
	if k.apiVersion == "v1" {
		root = "/api"
	}
	return r.AbsPath(root, k.apiVersion).Namespace(c.namespace).Resource(k.plural).MaxRetries(0)
}

// send returns the server's own error. Either of in and out may be nil.
func send(ctx context.Context, r *rest.Request, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if in != nil {
		body, err := json.Marshal(in)
		if err != nil {
			return err
		}
		r.Body(body)
	}
	result := r.Do(ctx)
	if err := result.Error(); err != nil || out == nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, out)
}

func (c *Cluster) create(ctx context.Context, k kind, object any) error {
	return send(ctx, c.at(c.client.Post(), k).SetHeader("Content-Type", runtime.ContentTypeJSON), object, nil)
}

// apply makes an object, or sets the fields that this one has.
func (c *Cluster) apply(ctx context.Context, k kind, object interface{ head() header }) error {
	r := c.at(c.client.Patch(types.ApplyYAMLPatchType), k).Name(object.head().Metadata.Name)
	return send(ctx, r.Param("fieldManager", "sandlot").Param("force", "true"), object, nil)
}

// replace sets one top-level field of an object, or of its subresource, whoever has set it before.
func (c *Cluster) replace(ctx context.Context, k kind, name, field string, value, out any, subresource ...string) error {
	patch := []map[string]any{{"op": "add", "path": "/" + field, "value": value}}
	return send(ctx, c.at(c.client.Patch(types.JSONPatchType), k).Name(name).SubResource(subresource...), patch, out)
}

// remove takes a missing object for success.
func (c *Cluster) remove(ctx context.Context, k kind, name string) error {
	if err := send(ctx, c.at(c.client.Delete(), k).Name(name), nil, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// isRefusal tells an answer that will not change by waiting from an outage.
func isRefusal(err error) bool {
	var answer apierrors.APIStatus
	return errors.As(err, &answer) && answer.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err) && !apierrors.IsConflict(err)
}

// explain words the failure of a change for whoever asked for it.
func explain(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case isRefusal(err):
		return fmt.Errorf("could not %s, as Kubernetes refuses: %w", what, err)
	}
	return api.Errorf(api.CodeUnavailable, "could not %s, as the Kubernetes API server does not answer; sandboxes and existing keys still work: %w", what, err)
}

// outage logs the first failure of a series, and its end.
type outage struct {
	log     *slog.Logger
	failing bool
}

func (o *outage) note(err error) {
	if err != nil && !o.failing && !errors.Is(err, context.Canceled) {
		o.log.Warn("cannot use Kubernetes; going on with what was last seen", "error", err)
	} else if err == nil && o.failing {
		o.log.Info("Kubernetes answers again")
	}
	o.failing = err != nil
}

// wait reports whether the time has passed before ctx ended.
func wait(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
