package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// KubernetesOptions selects pods. It converts from router.KubernetesOptions,
// which describes the fields.
type KubernetesOptions struct {
	Selector, PrefillSelector, DecodeSelector map[string]string
	Namespace                                 string
	Port                                      int
}

type roleSelector struct {
	role   record.Role
	labels string
}

// A kubernetesSource runs an informer for each selector, so that the API server
// sends no other pods. An informer trusts its watch for as long as that stays
// open, so the source replaces them all once in each roundTime.
type kubernetesSource struct {
	// selectors is in order of precedence, for a pod that matches several.
	selectors []roleSelector
	namespace string
	port      uint16
	// roundTime bounds how long a silent watch can hide a change.
	roundTime   time.Duration
	cluster     *rest.Config
	logger      *slog.Logger
	watchErrors watchErrorLog

	// badPorts holds the annotations that have been warned of, by pod.
	badPorts       map[string]string
	warnedOfNoPods bool
}

// NewKubernetes returns a source of the ready pods that the options select. It
// finds the cluster and its credentials, but does not call it.
func NewKubernetes(options KubernetesOptions, logger *slog.Logger) (Source, error) {
	s := &kubernetesSource{namespace: options.Namespace, roundTime: time.Minute, logger: logger}
	if err := s.configure(options); err != nil {
		return nil, fmt.Errorf("discovery in Kubernetes: %w", err)
	}
	s.watchErrors.logger, s.watchErrors.namespace = logger.With("server", s.cluster.Host), s.namespace
	return s, nil
}

func (s *kubernetesSource) configure(options KubernetesOptions) (err error) {
	port := cmp.Or(options.Port, defaults.PodPort)
	if port < 1 || port > maxPort {
		return fmt.Errorf("the port is %d; use one from 1 to %d", port, maxPort)
	}
	s.port = uint16(port)
	if s.namespace != "" && len(validation.IsDNS1123Label(s.namespace)) > 0 {
		return fmt.Errorf("%q is not a namespace; give one name of up to 63 lower-case letters, digits and dashes", s.namespace)
	}
	byRole := [...]labels.Set{record.Regular: options.Selector, record.Prefill: options.PrefillSelector, record.Decode: options.DecodeSelector}
	for _, role := range []record.Role{record.Prefill, record.Decode, record.Regular} {
		if _, err := labels.ValidatedSelectorFromSet(byRole[role]); err != nil {
			return fmt.Errorf("the selector of %v workers: %w", role, err)
		}
		if len(byRole[role]) > 0 {
			s.selectors = append(s.selectors, roleSelector{role, byRole[role].String()})
		}
	}
	if len(s.selectors) == 0 {
		return errors.New("no pod would be selected; give a selector such as app=sglang")
	}
	if len(options.DecodeSelector) > 0 && len(options.PrefillSelector) > 0 &&
		labels.SelectorFromSet(options.PrefillSelector).Matches(byRole[record.Decode]) {
		return errors.New("the prefill selector matches every decode pod too; add a label that tells them apart")
	}
	s.cluster, err = findCluster()
	if err != nil {
		return err
	}
	_, err = newClusterClient(s.cluster)
	return err
}

func (s *kubernetesSource) Run(ctx context.Context, update func([]Worker)) {
	ctx = logr.NewContext(ctx, logr.FromSlogHandler(s.logger.Handler()))
	report := changesOnly(update)
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, s.roundTime)
		listed := s.runRound(round, report)
		cancel()
		if ctx.Err() == nil {
			s.watchErrors.endRound(listed)
		}
	}
}

// runRound lists the pods and follows them until ctx ends. It reports nothing
// until it has every list, so the last round's workers stay through an outage.
func (s *kubernetesSource) runRound(ctx context.Context, report func([]Worker)) (listed bool) {
	// A new client picks up renewed certificates.
	client, err := newClusterClient(s.cluster)
	if err != nil {
		s.watchErrors.add(err)
		<-ctx.Done()
		return false
	}
	defer client.close()
	var running sync.WaitGroup
	defer running.Wait()

	changed := wait.NewSignal()
	informers := make([]cache.SharedInformer, len(s.selectors))
	for i, selector := range s.selectors {
		informer := client.informer(s.namespace, selector.labels)
		s.subscribe(ctx, informer, changed)
		running.Go(func() { informer.RunWithContext(ctx) })
		informers[i] = informer
	}
	for _, informer := range informers {
		select {
		case <-ctx.Done():
			return false
		case <-informer.HasSyncedChecker().Done():
		}
	}
	for {
		report(s.workers(informers))
		select {
		case <-ctx.Done():
			return true
		case <-changed:
		}
	}
}

func (s *kubernetesSource) subscribe(ctx context.Context, informer cache.SharedInformer, changed wait.Signal) {
	signal := func(any) { changed.Send() }
	logger := logr.FromContextOrDiscard(ctx)
	// Both calls fail only on an informer that has been started.
	_, _ = informer.AddEventHandlerWithOptions(
		cache.ResourceEventHandlerFuncs{AddFunc: signal, UpdateFunc: func(_, now any) { signal(now) }, DeleteFunc: signal},
		cache.HandlerOptions{Logger: &logger})
	_ = informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if ctx.Err() == nil {
			s.watchErrors.add(err)
		}
	})
}

func (s *kubernetesSource) workers(informers []cache.SharedInformer) []Worker {
	var workers []Worker
	matched := 0
	taken := make(map[netip.Addr]bool)
	badPorts := make(map[string]string)
	for i, informer := range informers {
		for _, p := range sortedPods(informer.GetStore()) {
			matched++
			if !p.address.IsValid() || taken[p.address] {
				continue
			}
			taken[p.address] = true
			worker := Worker{
				URL:    "http://" + netip.AddrPortFrom(p.address, s.port).String(),
				Role:   s.selectors[i].role,
				Labels: labels.Merge(p.Labels, labels.Set{"namespace": p.Namespace, "pod": p.Name}),
			}
			if worker.Role == record.Prefill && p.bootstrapPort != "" {
				worker.BootstrapPort = s.bootstrapPort(p, badPorts)
			}
			workers = append(workers, worker)
		}
	}
	s.badPorts = badPorts
	if matched == 0 && !s.warnedOfNoPods {
		s.warnOfNoPods()
	}
	s.warnedOfNoPods = matched == 0
	return workers
}

func sortedPods(store cache.Store) (pods []*pod) {
	for _, item := range store.List() {
		pods = append(pods, item.(*pod))
	}
	slices.SortFunc(pods, func(a, b *pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}

// bootstrapPort gives zero for a bad annotation, and adds that to bad.
func (s *kubernetesSource) bootstrapPort(p *pod, bad map[string]string) int {
	if port, err := strconv.ParseUint(strings.TrimSpace(p.bootstrapPort), 10, 16); err == nil && port > 0 {
		return int(port)
	}
	name := p.Namespace + "/" + p.Name
	bad[name] = p.bootstrapPort
	if s.badPorts[name] != p.bootstrapPort {
		s.logger.Warn("a pod's annotation "+bootstrapPortAnnotation+" is no port, so the one that the worker reports is used; write a number from 1 to 65535",
			"pod", name)
	}
	return 0
}

func (s *kubernetesSource) warnOfNoPods() {
	var selectors []string
	for _, selector := range s.selectors {
		selectors = append(selectors, selector.labels)
	}
	s.logger.Warn("no pod has the labels of a selector; if some should, check the selectors and the namespace",
		"selectors", strings.Join(selectors, " or "), "namespace", cmp.Or(s.namespace, "(all)"))
}
