package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/tenant"
	"github.com/warmpath/warmpath/router"
)

const (
	// anyTenant stands for every caller that has no value of its own.
	anyTenant = "*"

	limitsFileFlag   = "tenant-rate-limit-config"
	limitsSwitch     = "tenant-rate-limit-enabled"
	schedulerSwitch  = "priority-scheduler-enabled"
	defaultClassFlag = "priority-scheduler-default-max-class"
)

var tenantFlags = []string{
	"tenant-class", "tenant-max-class", "tenant-tokens-per-minute", "tenant-requests-per-minute", "tenant-max-open-requests",
	"trust-tenant-header", "tenant-header-name", limitsFileFlag, limitsSwitch, schedulerSwitch, defaultClassFlag,
}

type tenantSettings struct {
	policies                            map[string]router.TenantPolicy
	trustHeader, useFile, withScheduler bool
	header, file, maxClass              string
}

func (s *settings) declareTenants() {
	fs, t := s.flags, &s.tenants
	t.policies, t.header = map[string]router.TenantPolicy{}, "x-smg-tenant-id"
	fs.Group("Tenants and priority")
	class := func(field func(*router.TenantPolicy) *string, name, help string) {
		fs.Each(setForTenant(t, field, func(text string) (string, error) { return text, tenant.CheckClass(text) }), name, help).Pairs(":").Placeholder("ID:CLASS")
	}
	limit := func(field func(*router.TenantPolicy) *int64, name, help string) {
		fs.Each(setForTenant(t, field, parseLimit), name, help).Pairs(":").Placeholder("ID:N")
	}
	class(func(p *router.TenantPolicy) *string { return &p.Class }, "tenant-class",
		"The class of a tenant's requests that claim none: system, interactive, default or bulk; the id * is every other caller")
	class(func(p *router.TenantPolicy) *string { return &p.MaxClass }, "tenant-max-class",
		"The highest class that it may claim; without this, its --tenant-class, or else interactive")
	limit(func(p *router.TenantPolicy) *int64 { return &p.TokensPerMinute }, "tenant-tokens-per-minute",
		"Its limit on prompt and output tokens, or none; a cached token counts a tenth")
	limit(func(p *router.TenantPolicy) *int64 { return &p.RequestsPerMinute }, "tenant-requests-per-minute", "Its limit on requests, or none")
	limit(func(p *router.TenantPolicy) *int64 { return &p.MaxOpen }, "tenant-max-open-requests", "Its limit on requests that wait or run, or none")
	fs.Bool(&t.trustHeader, "trust-tenant-header", "Take a tenant's id from a header, unless the key is a tenant's; only behind a proxy that sets it")
	fs.String(&t.header, "tenant-header-name", "That header").Check(checkHeaderName).Placeholder("NAME").Secondary()
	fs.Bool(&t.useFile, limitsSwitch, "Read limits from SMG's file too; the flags above win").Secondary()
	fs.String(&t.file, limitsFileFlag, "That file").Placeholder("FILE").Secondary()
	fs.String(&t.maxClass, defaultClassFlag, "SMG's form of --tenant-max-class '*:CLASS'").Check(tenant.CheckClass).Placeholder("CLASS").Secondary()
	fs.Bool(&t.withScheduler, schedulerSwitch, "Classes always count; as in SMG, this lowers that ceiling's default to the class default").Secondary()
}

func setForTenant[T comparable](t *tenantSettings, field func(*router.TenantPolicy) *T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		at := strings.LastIndex(text, ":")
		id := strings.TrimSpace(text[:max(0, at)])
		if id == "" {
			return fmt.Errorf("%s names no tenant; write ID:VALUE, or '*:VALUE' for every tenant", flags.Quote(text))
		}
		value, err := parse(strings.TrimSpace(text[at+1:]))
		if err != nil {
			return err
		}
		policy := t.policies[id]
		if earlier := *field(&policy); earlier != *new(T) && earlier != value {
			return fmt.Errorf("the tenant %s has two values; keep one", flags.Quote(id))
		}
		*field(&policy) = value
		t.policies[id] = policy
		return nil
	}
}

func parseLimit(text string) (int64, error) {
	if strings.EqualFold(text, "none") {
		return -1, nil
	}
	limit, err := strconv.ParseInt(text, 10, 64)
	if err != nil || limit < 1 || limit > tenant.MaxLimit {
		return 0, fmt.Errorf("%s is not a limit; give a whole number from 1 to %d, in digits alone, or none", flags.Quote(text), int64(tenant.MaxLimit))
	}
	return limit, nil
}

func (s *settings) resolveTenants(c *Config) error {
	t, o := &s.tenants, &c.Router.Tenants
	if t.useFile {
		if err := s.readLimitsFile(); err != nil {
			return err
		}
	}
	o.Default, o.ByID = t.policies[anyTenant], maps.Clone(t.policies)
	delete(o.ByID, anyTenant)
	if len(o.ByID) == 0 {
		o.ByID = nil
	}
	o.Default.MaxClass = cmp.Or(o.Default.MaxClass, t.maxClass)
	if t.withScheduler && o.Default.Class == "" {
		o.Default.MaxClass = cmp.Or(o.Default.MaxClass, "default")
	}
	if t.trustHeader {
		o.Header = t.header
	}
	if err := o.Check(); err != nil {
		return flags.Usagef("%s: %w", s.flags.Origin("tenant-max-class"), err)
	}
	// An error would keep a reload from revoking a key.
	withKeys := slices.Collect(maps.Values(c.Router.Keys.Tenants))
	for _, id := range slices.Sorted(maps.Keys(o.ByID)) {
		if !t.trustHeader && !slices.Contains(withKeys, id) {
			c.Warnings = append(c.Warnings, "the class and limits of the tenant "+flags.Quote(id)+" have no effect because no key is its; check --tenant-api-key")
		}
	}
	return nil
}

func (s *settings) unusedTenantFlags(e *effects) {
	e.unused(!s.tenants.trustHeader, "without --trust-tenant-header; add that", "tenant-header-name")
	e.unused(!s.tenants.useFile, "without --"+limitsSwitch+"; add that", limitsFileFlag)
	e.unused(s.tenants.policies[anyTenant].MaxClass != "", "with --tenant-max-class '*:CLASS'; remove one of the two", defaultClassFlag)
}

// limitsFile is SMG's format.
type limitsFile struct {
	Default limitsEntry   `yaml:"default_policy"`
	Tenants []limitsEntry `yaml:"tenants"`
}

type limitsEntry struct {
	Key        string `yaml:"tenant_key"`
	Tokens     string `yaml:"tokens_per_minute"`
	Requests   string `yaml:"requests_per_minute"`
	ModelRules []any  `yaml:"model_rules"`
}

func (s *settings) readLimitsFile() error {
	const want = "a YAML file with a default_policy, and tenants that each have a tenant_key, tokens_per_minute and requests_per_minute"
	t := &s.tenants
	if t.file == "" {
		return flags.Usagef("%s needs a file; add --%s, or remove it and use --tenant-tokens-per-minute", s.flags.Origin(limitsSwitch), limitsFileFlag)
	}
	contents, err := s.flags.ReadFile(limitsFileFlag, t.file, want)
	if err != nil {
		return err
	}
	var file limitsFile
	decoder := yaml.NewDecoder(bytes.NewReader(contents))
	decoder.KnownFields(true)
	err = cmp.Or(decoder.Decode(&file), t.addEntry(anyTenant, file.Default))
	seen := map[string]bool{}
	for _, entry := range file.Tenants {
		kind, id, _ := strings.Cut(entry.Key, ":")
		switch {
		case err != nil:
		case kind != "auth" && kind != "header" || id == "" || id == anyTenant:
			err = fmt.Errorf("the tenant_key %s is neither auth:ID nor header:ID", flags.Quote(entry.Key))
		case seen[id]:
			err = fmt.Errorf("the tenant %s is listed twice, and its key and its header share one limit", flags.Quote(id))
		default:
			seen[id], err = true, t.addEntry(id, entry)
		}
	}
	if err != nil {
		return s.flags.FileError(limitsFileFlag, t.file, err, want)
	}
	return nil
}

func (t *tenantSettings) addEntry(id string, entry limitsEntry) error {
	tokens, tokensErr := parseLimit(entry.Tokens)
	requests, requestsErr := parseLimit(entry.Requests)
	err := cmp.Or(tokensErr, requestsErr)
	if len(entry.ModelRules) > 0 {
		err = errors.New("model_rules are not supported, since a limit covers all models")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flags.Quote(cmp.Or(entry.Key, "default_policy")), err)
	}
	policy := t.policies[id]
	policy.TokensPerMinute, policy.RequestsPerMinute = cmp.Or(policy.TokensPerMinute, tokens), cmp.Or(policy.RequestsPerMinute, requests)
	t.policies[id] = policy
	return nil
}
