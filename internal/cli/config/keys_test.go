package config

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

func TestMistakesWithKeysQuoteNone(t *testing.T) {
	// Arguments are separated by commas.
	for args, want := range map[string]string{
		"--api-key,":                                     "--api-key is empty",
		"--api-key,secret\n":                             "stray line break",
		"--api-key,${secret}":                            "nothing expanded",
		"--admin-api-key,$(secret)":                      "nothing expanded",
		"--api-key,my,secret":                            "takes one value, but another follows",
		"--api-key,-secret":                              "--api-key needs a value",
		"--api-key secret":                               "are one argument",
		"--api-kye secret":                               "did you mean --api-key?",
		"--api-kye=secret":                               "did you mean --api-key?",
		"api-key=secret":                                 `unexpected argument "api-key"`,
		"--worker-urls,http://w,—api-key=secret":         "typographic dash",
		"--admin-api-key":                                "needs a value",
		"--admin-api-key,a,-secret":                      "unknown flag after --admin-api-key",
		"--admin-api-key,a secret":                       "holds white space",
		"--tenant-api-key,secret":                        "write ID:KEY",
		"--tenant-api-key,secret:":                       "write ID:KEY",
		"--tenant-api-key,a:secret b:secret2":            "holds white space",
		"--tenant-api-key,a:secret,b:secret":             "two tenants have the same key",
		"--tenant-api-key,a:secret,--api-key,secret":     "give the tenant its own",
		"--tenant-api-key,a:secret,--admin-api,secret":   "give the tenant its own",
		"--control-plane-api-keys,a:admin:secret":        "write ID:NAME:ROLE:KEY",
		"--control-plane-api-keys,a:b:secret:admin":      "neither admin nor user",
		"--control-plane-api-keys,secret:b:admin:":       "a key is empty",
		"--control-plane-api-keys,a:b:user:secret":       "no key has the role admin",
		"--control-plane-api-keys,a:b:user:s,--api-k,s2": "no key has the role admin",
	} {
		_, err := Parse(strings.Split(args, ","), nil, io.Discard)
		if !errors.Is(err, flags.ErrUsage) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q:\n got %v\nwant %s", args, err, want)
		}
	}
}

func TestOnlyTheAdminRoleOpensAnything(t *testing.T) {
	c := mustParseArgs(t, "--control-plane-api-keys", "1:Service Account:admin:secret1", "2:Read Only:user:secret2")
	if keys := c.Router.Keys; !slices.Equal(keys.Admin, []string{"secret1"}) || keys.API != "" || keys.Tenants != nil {
		t.Errorf("the keys are %+v", keys)
	}
	if !saysOnce(c.Warnings, "role user has no effect") || strings.Contains(c.Warnings[0], "secret") {
		t.Errorf("the warnings are %q", c.Warnings)
	}
}

func TestAPublicAddressWithoutAKeyWarns(t *testing.T) {
	for args, want := range map[string]string{
		"--host 0.0.0.0":                      "anyone who can reach 0.0.0.0:30000 can run inference;",
		"--host 0.0.0.0 --allow-open-admin":   "anyone who can reach 0.0.0.0:30000 can run inference, flush caches, and add or remove workers;",
		"--host ::":                           "anyone who can reach [::]:30000",
		"--host router.example":               "anyone who can reach router.example:30000",
		"--host 0.0.0.0 --admin-api-key k":    "can run inference;",
		"--host 0.0.0.0 --api-key k":          "",
		"--host 0.0.0.0 --tenant-api-key a:k": "",
		"--host localhost":                    "",
		"--host [::1]":                        "",
	} {
		if warnings := mustParse(t, args).Warnings; want == "" && len(warnings) > 0 || want != "" && !saysOnce(warnings, want) {
			t.Errorf("%s:\n got %q\nwant %s", args, warnings, want)
		}
	}
}

func TestARouterThatOnlyLoopbackCanFillSaysSo(t *testing.T) {
	for args, want := range map[string]bool{
		"--host 0.0.0.0":                         true,
		"--host 0.0.0.0 --worker-urls http://w":  false,
		"--host 0.0.0.0 --discovery-file w.json": false,
		"--host 0.0.0.0 --admin-api-key k":       false,
		"--host 0.0.0.0 --allow-open-admin":      false,
		"--host 127.0.0.1":                       false,
	} {
		c, err := Parse(strings.Fields(args), nil, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Contains(strings.Join(c.Warnings, "\n"), "if engines register from other hosts"); got != want {
			t.Errorf("%s: the warnings are %q", args, c.Warnings)
		}
	}
}
