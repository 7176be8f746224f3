package discovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"
)

const connectTimeout = 10 * time.Second

// CaptureClientLog sends to logger the few lines that client-go writes to its
// global log and not to a source's. It affects the whole process, so it is for
// a program to call, before it starts any source.
func CaptureClientLog(logger *slog.Logger) { klog.SetSlogLogger(logger) }

// findCluster differs from client-go's usual search in one way: a $KUBECONFIG
// that names nothing is an error, and no reason to try another cluster.
func findCluster() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules, rules.WarnIfAllMissing = nil, false
	kubeconfig, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("%w; mend the file, or name another in KUBECONFIG", err)
	}
	if !clientcmdapi.IsConfigEmpty(kubeconfig) {
		config, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
		if err != nil {
			return nil, fmt.Errorf(`the kubeconfig is unusable (%w); check it with "kubectl config view --minify"`, err)
		}
		return config, nil
	}
	if paths := os.Getenv(clientcmd.RecommendedConfigPathEnvVar); paths != "" {
		return nil, fmt.Errorf("KUBECONFIG is %q, which is missing or empty; name a kubeconfig, or unset it in a pod", paths)
	}
	config, err := rest.InClusterConfig()
	switch {
	case errors.Is(err, rest.ErrNotInCluster):
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or run in a pod")
	case err != nil:
		return nil, fmt.Errorf("%w; set automountServiceAccountToken to true in the router's pod", err)
	}
	return config, nil
}

// A clusterClient reads pods from the API server.
type clusterClient struct {
	rest      *rest.RESTClient
	transport *http.Transport
}

// newClusterClient reads the certificates and the token. It opens no connection.
func newClusterClient(cluster *rest.Config) (*clusterClient, error) {
	core := schema.GroupVersion{Version: "v1"}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(core.WithKind("Pod"), &pod{})
	scheme.AddKnownTypeWithName(core.WithKind("PodList"), &podList{})
	metav1.AddToGroupVersion(scheme, core)

	config := rest.CopyConfig(cluster)
	config.APIPath, config.GroupVersion, config.UserAgent = "/api", &core, "warmpath"
	config.ContentType, config.NegotiatedSerializer = runtime.ContentTypeJSON, serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1 // The informers back off by themselves.
	if config.Proxy == nil {
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	// client-go's own transport would send a relist down the connection whose
	// watch has gone silent, and keep goroutines for good. Here each request has
	// a connection to itself.
	transport := &http.Transport{
		Proxy:               config.Proxy,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: connectTimeout,
		DisableKeepAlives:   true,
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, transport)
	if err != nil {
		return nil, err
	}
	client, err := rest.RESTClientForConfigAndClient(config, &http.Client{Transport: authenticated})
	if err != nil {
		return nil, err
	}
	return &clusterClient{rest: client, transport: transport}, nil
}

// close ends the dials that outlast their requests.
func (c *clusterClient) close() { c.transport.CloseIdleConnections() }

func (c *clusterClient) informer(namespace, selector string) cache.SharedInformer {
	requests := cache.NewFilteredListWatchFromClient(c.rest, "pods", namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = selector
	})
	return cache.NewSharedInformer(freshLists{requests}, &pod{}, 0)
}

// freshLists changes how an informer lists pods.
type freshLists struct{ *cache.ListWatch }

// ListWithContext asks for the present state. An informer would accept any,
// and an API server that lags would then drop new pods and bring back old ones.
func (l freshLists) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	options.ResourceVersion = ""
	return l.ListWatch.ListWithContext(ctx, options)
}

// IsWatchListSemanticsUnSupported turns streamed lists off: their backoff
// cannot be interrupted, and would hold up a shutdown for up to a minute.
func (freshLists) IsWatchListSemanticsUnSupported() bool { return true }
