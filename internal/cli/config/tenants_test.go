package config

import (
	"reflect"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/router"
)

const fromLimitsFile = "--trust-tenant-header --tenant-rate-limit-enabled --tenant-rate-limit-config limits.yaml"

func TestLimitsComeFromTheConfigurationAndFromSMGsFile(t *testing.T) {
	inFolderWith(t, map[string]string{
		"limits.yaml": "\ufeffdefault_policy: {tokens_per_minute: 1, requests_per_minute: 2}\r\n\r\ntenants:\r\n" +
			"- {tenant_key: 'auth:red', tokens_per_minute: 3, requests_per_minute: 4, model_rules: []}\r\n",
		"router.yaml": "tenant-tokens-per-minute:\n  red: 5\ntenant_class:\n  '*': Default\n  blue: bulk\n",
	})
	want := router.TenantOptions{
		Header: "x-smg-tenant-id", Default: router.TenantPolicy{Class: "Default", TokensPerMinute: 1, RequestsPerMinute: 2},
		ByID: map[string]router.TenantPolicy{"red": {TokensPerMinute: 5, RequestsPerMinute: 4}, "blue": {Class: "bulk"}},
	}
	if got := mustParse(t, fromLimitsFile+" --config router.yaml").Router.Tenants; !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestALimitsFileThatMakesNoSenseIsRefused(t *testing.T) {
	const fallback = "default_policy: {tokens_per_minute: 1, requests_per_minute: 2}\n"
	for contents, want := range map[string]string{
		"":                                       "give a YAML file with a default_policy",
		"default_policy: {tokens_per_minute: 0}": `"0" is not a limit`,
		fallback + "tenant: []":                  "field tenant not found",
		fallback + "tenants: [{tenant_key: 'ip:10.0.0.1'}]":                 "neither auth:ID nor header:ID",
		fallback + "tenants: [{tenant_key: 'auth:a', model_rules: [rule]}]": "model_rules are not supported",
	} {
		inFolderWith(t, map[string]string{"limits.yaml": contents})
		if _, err := parse(fromLimitsFile); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", contents, err, want)
		}
	}
}

func TestSMGsSchedulerKeepsItsCeiling(t *testing.T) {
	for args, want := range map[string]string{"": "", "--priority-scheduler-enabled": "default", "--priority-scheduler-enabled --priority-scheduler-default-max-class system": "system"} {
		if got := mustParse(t, args).Router.Tenants.Default.MaxClass; got != want {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}
