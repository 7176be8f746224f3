package config

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/router"
)

// listedWorker is a worker given in --worker-urls, --prefill or --decode.
type listedWorker struct {
	flag          string
	address       *url.URL
	bootstrapPort int
	portGiven     bool
}

func (s *settings) declareWorkers() {
	fs := s.flags
	fs.Group("Workers")
	fs.Each(s.addWorkerOf("worker-urls"), "worker-urls", "The workers, as http or https URLs").Words().Placeholder("URL")
	fs.String(&s.router.Backend, "backend", "The engine that every worker runs").OneOf(router.Backends()...).Placeholder("NAME").
		DefaultText("found for each worker")
	fs.Alias("runtime", "backend")
	fs.Bool(&s.router.RouteToRanks, "dp-aware", "Treat each data-parallel rank of a worker as a worker")
	fs.Bool(&s.router.StrictModels, "enable-igw", "Refuse a model that no worker serves, even while all serve the same one")
	fs.Each(s.addModelAlias, "model-alias", "Another name for a served model").Pairs("=").Placeholder("ALIAS=MODEL").Secondary()
	fs.Int(&s.router.WorkerCacheTokens, "worker-cache-tokens", "Tokens in the KV pool of a worker that does not tell its own").
		Range(0, maxRequests).DefaultText("learned").Secondary()
	fs.Strings(&s.router.RelayRoutes, "relay-routes", "More of the workers' POST routes to relay as inference; the router finds most by itself").
		Words().Check(checkURLPath).Placeholder("PATH").Secondary()
	fs.Seconds(&s.router.TrainingTimeout, "rl-control-timeout-secs", "Longest that a worker may take over a trainer's command").Positive().Secondary()

	fs.Group("Prefill and decode")
	fs.Bool(&s.disaggregation, "pd-disaggregation", "Serve each request on a prefill and a decode worker; the flags below imply it")
	fs.Each(s.addPrefill, "prefill", "A prefill worker, and its bootstrap port or none").Words().Placeholder("URL [PORT]")
	fs.Each(s.addWorkerOf("decode"), "decode", "A decode worker").Words().Placeholder("URL")
	roles := &s.router.Disaggregation
	s.declarePolicyName(&roles.PrefillPolicy, "prefill-policy", "How a prefill worker is chosen").DefaultText("as --policy")
	s.declarePolicyName(&roles.DecodePolicy, "decode-policy", "How a decode worker is chosen").
		DefaultText("as --policy, or least_requests if that goes by the prompt")
}

func (s *settings) addWorkerOf(flag string) func(string) error {
	return func(text string) error {
		address, err := fleet.ParseWorkerURL(text)
		if err == nil {
			s.workers = append(s.workers, listedWorker{flag: flag, address: address})
		}
		return err
	}
}

// addPrefill takes a URL, or the bootstrap port of the URL before it.
func (s *settings) addPrefill(text string) error {
	if strings.ContainsAny(text, ":/") || len(s.workers) == 0 {
		return s.addWorkerOf("prefill")(text)
	}
	last := &s.workers[len(s.workers)-1]
	if last.flag != "prefill" || last.portGiven {
		return s.addWorkerOf("prefill")(text)
	}
	last.portGiven = true
	if strings.EqualFold(text, "none") {
		return nil
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("%s is not a bootstrap port; after a URL give one from 1 to %d, or none", flags.Quote(text), maxPort)
	}
	last.bootstrapPort = int(port)
	return nil
}

func (s *settings) resolveWorkers(c *Config) error {
	o, seen := &c.Router, map[string]listedWorker{}
	for _, worker := range s.workers {
		address, origin := worker.address.String(), s.flags.Origin(worker.flag)
		// SGLang's default port is also the router's, and a request sent to
		// the router itself would go round for ever.
		if port, _ := strconv.Atoi(worker.address.Port()); c.API.covers(worker.address.Hostname(), port) {
			return flags.Usagef("%s: %s is the router's own address; give the router another --port", origin, address)
		}
		switch earlier, repeated := seen[address]; {
		case repeated && earlier.flag != worker.flag:
			return flags.Usagef("%s: %s is also in %s; a worker has one role, so list it once", origin, address, s.flags.Origin(earlier.flag))
		case repeated && earlier.bootstrapPort != worker.bootstrapPort:
			return flags.Usagef("%s: %s has two bootstrap ports; list it once", origin, address)
		case repeated:
			c.Warnings = append(c.Warnings, origin+" repeats "+address+", which has no effect; list each worker once")
		case worker.flag == "prefill":
			o.Disaggregation.Prefill = append(o.Disaggregation.Prefill, router.PrefillWorker{URL: address, BootstrapPort: worker.bootstrapPort})
		case worker.flag == "decode":
			o.Disaggregation.DecodeURLs = append(o.Disaggregation.DecodeURLs, address)
		default:
			o.WorkerURLs = append(o.WorkerURLs, address)
		}
		seen[address] = worker
	}
	if len(o.RelayRoutes) > defaults.MaxRelayRoutes {
		return flags.Usagef("%s has %d values; give at most %d", s.flags.Origin("relay-routes"), len(o.RelayRoutes), defaults.MaxRelayRoutes)
	}
	if len(s.workers) == 0 && o.Discovery == (router.DiscoveryOptions{}) {
		c.Notes = append(c.Notes, "no workers are listed, so the router is not ready until one is added with POST /workers; "+
			"or give --worker-urls, --discovery-file or --service-discovery; 'warmpath demo' needs none")
	}
	if prefill, decode := rolesOf(o); prefill != decode && o.Discovery.File == "" {
		c.Warnings = append(c.Warnings, "prefill and decode workers serve in pairs, but only one kind is given; "+
			"give both --prefill and --decode, or both their selectors, or add the other kind with POST /workers")
	}
	return nil
}

// rolesOf reports which roles have workers listed or selected.
func rolesOf(o *router.Options) (prefill, decode bool) {
	prefill, decode = len(o.Disaggregation.Prefill) > 0, len(o.Disaggregation.DecodeURLs) > 0
	if pods := o.Discovery.Kubernetes; pods != nil {
		return prefill || len(pods.PrefillSelector) > 0, decode || len(pods.DecodeSelector) > 0
	}
	return prefill, decode
}

func (s *settings) addModelAlias(text string) error {
	// A model's name may have spaces, so only a value with several = is a list.
	pairs := []string{text}
	if strings.Count(text, "=") > 1 {
		pairs = strings.Fields(text)
	}
	for _, pair := range pairs {
		alias, model, _ := strings.Cut(pair, "=")
		alias, model = strings.TrimSpace(alias), strings.TrimSpace(model)
		if alias == "" || model == "" || alias == model || strings.Contains(pair, ",") && strings.Contains(model, "=") {
			return fmt.Errorf("%s is not an alias; write ALIAS=MODEL with two different names, and spaces between aliases", flags.Quote(pair))
		}
		if err := addPair(&s.router.ModelAliases, alias, model); err != nil {
			return err
		}
	}
	return nil
}

// addPair refuses a name that already has another value.
func addPair(pairs *map[string]string, name, value string) error {
	if earlier, ok := (*pairs)[name]; ok && earlier != value {
		return fmt.Errorf("%s is both %s and %s; keep one", flags.Quote(name), flags.Quote(earlier), flags.Quote(value))
	}
	if *pairs == nil {
		*pairs = map[string]string{}
	}
	(*pairs)[name] = value
	return nil
}
