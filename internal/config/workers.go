package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/flags"
	"github.com/warmpath/warmpath/internal/fleet"
)

func (*settings) resolveWorkers(c *Config) error {
	// A list in a quoted shell variable arrives as one value.
	given := strings.Fields(strings.Join(c.Router.WorkerURLs, " "))
	if len(given) == 0 {
		return flags.Usagef("no workers; write --worker-urls http://HOST:PORT ..., or try 'warmpath demo', which needs none")
	}
	var urls []string
	for _, text := range given {
		address, err := fleet.ParseWorkerURL(text)
		if err != nil {
			return flags.Usagef("--worker-urls: %w", err)
		}
		url := address.String()
		// SGLang's default port is also the router's, and a request sent to
		// the router itself would go round for ever.
		if port, _ := strconv.Atoi(address.Port()); c.API.covers(address.Hostname(), port) {
			return flags.Usagef("--worker-urls: %s is the router's own address; give the router another --port", url)
		}
		if slices.Contains(urls, url) {
			c.Warnings = append(c.Warnings, "--worker-urls repeats "+url+", which has no effect; list each worker once")
			continue
		}
		urls = append(urls, url)
	}
	c.Router.WorkerURLs = urls
	return nil
}
