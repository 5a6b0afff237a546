package tempcluster

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
)

const (
	etcdURL       = "http://127.0.0.1:2379"
	apiServerPort = "6443"
	apiServerURL  = "https://" + hubIP + ":" + apiServerPort
)

type object = map[string]any

// Kubernetes is an API server with RBAC, and its etcd. Nothing else of Kubernetes runs, so no pod is scheduled and no garbage collected.
type Kubernetes struct {
	cfg          Config
	adminToken   string
	etcd, server *process
	http         *http.Client
}

func (k *Kubernetes) boot(ctx context.Context) error {
	k.adminToken = rand.Text()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	signer, err := x509.MarshalECPrivateKey(key)
	if err := errors.Join(err,
		os.WriteFile(k.cfg.path("accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: signer}), 0o600),
		os.WriteFile(k.cfg.path("tokens.csv"), []byte(k.adminToken+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return err
	}
	etcd := exec.Command(k.cfg.tool("etcd"), "--data-dir", k.cfg.path("etcd"), "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL, "--unsafe-no-fsync")
	if k.etcd, err = spawn(etcd, k.cfg.path("etcd.log"), 0); err != nil {
		return err
	}
	if err := k.etcd.awaitReady(ctx, "etcd", func(ctx context.Context) error { return isHealthy(ctx, etcdURL+"/health") }); err != nil {
		return err
	}
	return k.Start(ctx)
}

// Start starts the API server, with all that it held before.
func (k *Kubernetes) Start(ctx context.Context) (err error) {
	accounts := k.cfg.path("accounts.key")
	cmd := exec.Command(k.cfg.tool("kube-apiserver"), "--etcd-servers", etcdURL, "--cert-dir", k.cfg.path("certificates"),
		"--bind-address", hubIP, "--advertise-address", hubIP, "--secure-port", apiServerPort, "--service-cluster-ip-range", "10.78.0.0/24",
		"--authorization-mode", "RBAC", "--token-auth-file", k.cfg.path("tokens.csv"), "--allow-privileged",
		// Some clusters have this on, and it asks more of whoever names an object's owner.
		"--enable-admission-plugins", "OwnerReferencesPermissionEnforcement",
		"--service-account-issuer", apiServerURL, "--service-account-key-file", accounts, "--service-account-signing-key-file", accounts)
	if k.server, err = spawn(cmd, k.cfg.path("kube-apiserver.log"), 0); err != nil {
		return err
	}
	return k.server.awaitReady(ctx, "kube-apiserver", func(ctx context.Context) error {
		certificate, err := os.ReadFile(k.authorityFile())
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(certificate) {
			return errors.Join(errors.New("it has made no certificate"), err)
		}
		k.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
		return k.Call(ctx, http.MethodGet, "/readyz", nil, nil)
	})
}

// Kill ends the API server with SIGKILL.
func (k *Kubernetes) Kill() { k.server.kill() }

func (k *Kubernetes) authorityFile() string { return k.cfg.path("certificates/apiserver.crt") }

// Refusal is an answer of the API server that is no success.
type Refusal struct {
	Status int
	Body   string
}

func (r *Refusal) Error() string { return fmt.Sprintf("Kubernetes says %d: %.1000s", r.Status, r.Body) }

// Call sends JSON as the cluster's admin. A PATCH is a merge patch. Either of in and out may be nil.
func (k *Kubernetes) Call(ctx context.Context, method, path string, in, out any) error {
	return k.CallAs(ctx, k.adminToken, method, path, in, out)
}

// CallAs is Call with another's token.
func (k *Kubernetes) CallAs(ctx context.Context, token, method, path string, in, out any) (err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, apiServerURL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	reply, err := k.http.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	switch body, err = io.ReadAll(reply.Body); {
	case reply.StatusCode >= http.StatusMultipleChoices:
		return &Refusal{reply.StatusCode, string(body)}
	case err != nil || out == nil:
		return err
	}
	return json.Unmarshal(body, out)
}

// Path returns that of objects in the chart's namespace. The core group is "v1".
func Path(groupVersion, rest string) string {
	root := "/apis/"
	if groupVersion == "v1" {
		root = "/api/"
	}
	return root + groupVersion + "/namespaces/" + Namespace + "/" + rest
}

// token returns one for a service account, as a kubelet gets it.
func (k *Kubernetes) token(ctx context.Context, account string) (string, error) {
	const day = 24 * 60 * 60
	var issued struct{ Status struct{ Token string } }
	err := k.Call(ctx, http.MethodPost, Path("v1", "serviceaccounts/"+account+"/token"), object{"spec": object{"expirationSeconds": day}}, &issued)
	return issued.Status.Token, err
}

func (k *Kubernetes) writeConfig(file, token string) error {
	config, err := json.Marshal(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "it",
		"clusters": []object{{"name": "it", "cluster": object{"server": apiServerURL, "certificate-authority": k.authorityFile()}}},
		"users":    []object{{"name": "it", "user": object{"token": token}}},
		"contexts": []object{{"name": "it", "context": object{"cluster": "it", "user": "it", "namespace": Namespace}}},
	})
	return errors.Join(err, os.WriteFile(file, config, 0o600))
}

// direct uses no proxy, and keeps no connection that a census would count.
var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

func isHealthy(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	reply, err := direct.Do(request)
	if err != nil {
		return err
	}
	if reply.Body.Close(); reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s says %s", url, reply.Status)
	}
	return nil
}
