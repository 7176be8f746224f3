package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

// Nothing here quotes any part of a value: if its fields are in the wrong
// order, the key is where the id should be.

func (s *settings) declareKeys() {
	fs := s.flags
	fs.Group("Keys")
	fs.String(&s.router.Keys.API, "api-key", "The key for inference, also sent to workers that have none of their own").
		Secret().Check(checkKey).Placeholder("KEY")
	fs.Each(s.addAdminKey, "admin-api-key", "Keys for the operator's routes, which --api-key then no longer opens").Secret().Placeholder("KEY")
	fs.String(&s.router.Keys.WorkerAdmin, "worker-admin-api-key", "The workers' --admin-api-key, sent only to abort, flush and train").
		Secret().Check(checkKey).Placeholder("KEY").Secondary()
	fs.Each(s.addTenantKey, "tenant-api-key", "Keys for inference only, each with its tenant's id").Secret().Pairs(":").Placeholder("ID:KEY")
	fs.Each(s.addControlPlaneKey, "control-plane-api-keys", "sglang_router's form of --admin-api-key; only the role admin opens anything").
		Secret().Placeholder("ID:NAME:ROLE:KEY")
	fs.Bool(&s.router.AllowOpenAdmin, "allow-open-admin", "Without a key, let any host change the fleet, and not only loopback; for a trusted network").Secondary()
	fs.Bool(&s.router.ShareCacheBetweenTenants, "share-cache-between-tenants", "Let one tenant's prompt hit what another's has cached").Secondary()
}

var unexpandedVariable = regexp.MustCompile(`^\$(\{.*\}|\(\w+\))$`)

func checkKey(key string) error {
	if unexpandedVariable.MatchString(key) {
		return errors.New("the key is a variable that nothing expanded, so anyone could guess it; give the key itself")
	}
	return keys.Check(key)
}

// checkListedKey refuses a space. Read as two keys, a passphrase would become
// weak; read as one, two keys would both fail.
func checkListedKey(key string) error {
	if strings.ContainsFunc(key, unicode.IsSpace) {
		return errors.New("a key holds white space; give each key as a value of its own, which in a variable is a line")
	}
	return checkKey(key)
}

func (s *settings) addAdminKey(key string) error {
	s.router.Keys.Admin = append(s.router.Keys.Admin, key)
	return checkListedKey(key)
}

func (s *settings) addTenantKey(text string) error {
	tenant, key, _ := strings.Cut(text, ":")
	tenant, key = strings.TrimSpace(tenant), strings.TrimSpace(key)
	if tenant == "" || key == "" || strings.ContainsFunc(tenant, unicode.IsControl) {
		return errors.New("a value is not a tenant's id and key; write ID:KEY")
	}
	if addPair(&s.router.Keys.Tenants, key, tenant) != nil {
		return errors.New("two tenants have the same key; give each its own")
	}
	return checkListedKey(key)
}

func (s *settings) addControlPlaneKey(text string) error {
	fields := strings.SplitN(text, ":", 4)
	switch {
	case len(fields) < 4:
		return errors.New("a value has too few fields; write ID:NAME:ROLE:KEY")
	case strings.EqualFold(fields[2], "admin"):
		return s.addAdminKey(fields[3])
	case strings.EqualFold(fields[2], "user"):
		s.hasUserRoleKeys = true
		return checkListedKey(fields[3])
	}
	return errors.New("a role is neither admin nor user; write ID:NAME:ROLE:KEY")
}

func (s *settings) resolveKeys(c *Config) error {
	given := c.Router.Keys
	for key := range given.Tenants {
		if key == given.API || slices.Contains(given.Admin, key) {
			return flags.Usagef("%s: a tenant's key is also the API key or an admin key; give the tenant its own", s.flags.Origin("tenant-api-key"))
		}
	}
	if origin := s.flags.Origin("control-plane-api-keys"); s.hasUserRoleKeys {
		// sglang_router would close the operator's routes to all; going on would open them.
		if len(given.Admin) == 0 {
			return flags.Usagef("%s: no key has the role admin, so none would guard the operator's routes; add one that has", origin)
		}
		c.Warnings = append(c.Warnings, origin+": a key with the role user has no effect because it opens no route, as in sglang_router; "+
			"for inference give it as --tenant-api-key")
	}
	if given.WorkerAdmin != "" && len(given.Admin) == 0 && (given.API != "" || c.Router.AllowOpenAdmin && len(given.Tenants) == 0) {
		c.Warnings = append(c.Warnings, s.flags.Origin("worker-admin-api-key")+" lets every client of the router change the workers' weights; set --admin-api-key too")
	}
	if given.API == "" && len(given.Tenants) == 0 && !c.API.isLoopback() {
		s.warnOfOpenPort(c)
	}
	return nil
}

func (s *settings) warnOfOpenPort(c *Config) {
	o, exposed := &c.Router, "run inference"
	keyless := len(o.Keys.Admin) == 0
	if keyless && o.AllowOpenAdmin {
		exposed += ", flush caches, and add or remove workers"
	}
	c.Warnings = append(c.Warnings, "no API key is set, so anyone who can reach "+c.API.Address()+" can "+exposed+
		"; set --api-key, or --host 127.0.0.1")
	hasSource := len(s.workers) > 0 || o.Discovery.File != "" || o.Discovery.Kubernetes != nil
	if keyless && !o.AllowOpenAdmin && !hasSource {
		c.Warnings = append(c.Warnings, "no workers are listed, and without a key only this machine may add some; "+
			"if engines register from other hosts, set --admin-api-key, or --allow-open-admin on a trusted network")
	}
}
