package router

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/split"
)

// Reload puts in force the options that [Options.Reloaded] lists. The others
// need a restart: if any is not as New got it, Reload names it in a warning in
// the router's log. After an error nothing has changed.
//
// Workers that are no longer listed drain. Those from POST /workers and from
// discovery stay, and so does the index. A change of NewPolicy counts only with
// a change of Policy, its name.
//
// A running experiment goes on, and the policy given here follows it. A
// promoted policy stays in force unless the configured one changes.
func (r *Router) Reload(options Options) error {
	fixed := options.fixedOptions()
	options = options.withDefaults()
	next, err := r.configure(func(earlier settings) (settings, error) {
		if (options.TLS == nil) != (earlier.gateway.TLS == nil) {
			return earlier, errors.New("turning TLS on or off needs a restart")
		}
		return options.settings(earlier)
	})
	if err != nil {
		return err
	}
	if names := r.fixed.differences(fixed); len(names) > 0 {
		r.logger.Warn("some options given to Reload have no effect until a restart", "options", strings.Join(names, " "))
	}
	// This detects another function, but not another closure of the same one.
	if reflect.ValueOf(options.NewPolicy).Pointer() != reflect.ValueOf(next.newCustom).Pointer() {
		r.logger.Warn("the NewPolicy given to Reload has no effect; give Policy a new name with it", "policy", options.Policy)
	}
	r.splits.Configure(split.Split(options.Split))
	r.experiments.Refresh()
	return nil
}

// Reloaded returns the options of a router that started with o and then
// reloaded next. It takes from next WorkerURLs, Disaggregation, ModelAliases, Split,
// Policy, PolicyOptions, NewPolicy, StickySessions, Hold, Keys, Tenants,
// AllowOpenAdmin, ShareCacheBetweenTenants, TLS and WorkerTLS.
func (o Options) Reloaded(next Options) Options {
	o.WorkerURLs, o.Disaggregation, o.ModelAliases = next.WorkerURLs, next.Disaggregation, next.ModelAliases
	o.Policy, o.PolicyOptions, o.NewPolicy, o.StickySessions = next.Policy, next.PolicyOptions, next.NewPolicy, next.StickySessions
	o.Keys, o.AllowOpenAdmin, o.ShareCacheBetweenTenants = next.Keys, next.AllowOpenAdmin, next.ShareCacheBetweenTenants
	o.Hold, o.Split, o.Tenants, o.TLS, o.WorkerTLS = next.Hold, next.Split, next.Tenants, next.TLS, next.WorkerTLS
	return o
}

// fixedOptions records the options that cannot be reloaded, by names such as
// Retry.Jitter. It shares no slice or map with the caller, who may change them.
type fixedOptions map[string]any

func (o Options) fixedOptions() fixedOptions {
	fixed := fixedOptions{}
	fixed.addFields("", reflect.ValueOf(o.Reloaded(Options{})))
	return fixed
}

func (f fixedOptions) addFields(prefix string, options reflect.Value) {
	for field, value := range options.Fields() {
		switch name := prefix + field.Name; {
		case value.Kind() == reflect.Struct:
			f.addFields(name+".", value)
		case value.Comparable() && field.Type != reflect.TypeFor[*KubernetesOptions]():
			f[name] = value.Interface()
		default:
			f[name] = fmt.Sprintf("%#v", value)
		}
	}
}

func (f fixedOptions) differences(other fixedOptions) (names []string) {
	for name, value := range f {
		if value != other[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
