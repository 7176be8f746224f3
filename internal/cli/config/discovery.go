package config

import (
	"fmt"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/router"
)

type discoverySettings struct {
	kubernetes bool
	provider   string
	pods       router.KubernetesOptions
}

func (s *settings) declareDiscovery() {
	fs, d := s.flags, &s.discovery
	fs.Group("Discovery")
	fs.String(&s.router.Discovery.File, "discovery-file", "A file that lists workers, read again when it changes").Placeholder("FILE")
	fs.Bool(&d.kubernetes, "service-discovery", "Make a worker of each ready Kubernetes pod that a selector matches")
	fs.String(&d.provider, "discovery-provider", "SMG's way to ask for one of the two above").OneOf("file", "kubernetes").Placeholder("NAME")
	selector := func(labels *map[string]string, name, help string) {
		fs.Each(func(text string) error { return addLabels(labels, text) }, name, help).Words().Pairs("=").Placeholder("LABEL=VALUE")
	}
	selector(&d.pods.Selector, "selector", "Labels that a worker's pod must all have")
	selector(&d.pods.PrefillSelector, "prefill-selector", "The same for prefill workers")
	selector(&d.pods.DecodeSelector, "decode-selector", "The same for decode workers")
	fs.String(&d.pods.Namespace, "service-discovery-namespace", "Where to look for pods").
		Check(checkNamespace).Placeholder("NAME").DefaultText("everywhere")
	fs.Int(&d.pods.Port, "service-discovery-port", "Port on which the pods serve").Range(1, maxPort)
}

// addLabels also takes kubectl's commas, which no label can hold.
func addLabels(labels *map[string]string, text string) error {
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || !consistsOf(name, "-_./") || value != "" && !consistsOf(value, "-_.") {
			return fmt.Errorf("%s is not a label and its value; write ones such as app=sglang", flags.Quote(pair))
		}
		if err := addPair(labels, name, value); err != nil {
			return err
		}
	}
	return nil
}

func checkNamespace(name string) error {
	if name != "" && (!consistsOf(name, "-") || name != strings.ToLower(name)) {
		return fmt.Errorf("%s is not a namespace; give one name, in lower case", flags.Quote(name))
	}
	return nil
}

func (s *settings) resolveDiscovery(c *Config) error {
	d := s.discovery
	if d.provider == "file" && c.Router.Discovery.File == "" {
		return flags.Usagef("%s is file, but none is named; add --discovery-file FILE", s.flags.Origin("discovery-provider"))
	}
	if !d.kubernetes && d.provider != "kubernetes" {
		return nil
	}
	if s.selectsOnlyRoles() {
		d.pods.Selector = nil
	}
	if len(d.pods.Selector)+len(d.pods.PrefillSelector)+len(d.pods.DecodeSelector) == 0 {
		return flags.Usagef("Kubernetes discovery would select no pod; add --selector LABEL=VALUE, or --prefill-selector and --decode-selector")
	}
	c.Router.Discovery.Kubernetes = &d.pods
	return nil
}

// selectsOnlyRoles follows sglang_router, which ignores --selector in this
// case. One left in a manifest could match pods that are no workers.
func (s *settings) selectsOnlyRoles() bool {
	pods := s.discovery.pods
	return s.disaggregation && !s.router.StrictModels && len(pods.PrefillSelector)+len(pods.DecodeSelector) > 0
}
