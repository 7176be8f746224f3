package router

import "github.com/warmpath/warmpath/internal/tenant"

// TenantOptions says what each tenant may have. Keys.Tenants and Header say who is one.
type TenantOptions struct {
	// Header, if set, names the tenant of a request whose key is no tenant's. Anyone
	// can send it, so set it only behind a proxy that does.
	Header string
	// Default is for the tenants that are not in ByID, and for each address from which a caller is no tenant.
	Default TenantPolicy
	// ByID has the others. What is zero in one is taken from Default.
	ByID map[string]TenantPolicy
}

// TenantPolicy is one tenant's priority and limits.
type TenantPolicy struct {
	// Class is that of its requests that claim none: system, interactive, default
	// or bulk. MaxClass is the highest that they may claim. Empty means Class if
	// that is set, and otherwise interactive.
	Class, MaxClass string
	// TokensPerMinute counts prompts and answers, and a cached token as a tenth.
	// MaxOpen counts the requests that wait or run. A negative limit is none.
	TokensPerMinute, RequestsPerMinute, MaxOpen int64
}

// Check names a class or a limit that makes no sense.
func (o TenantOptions) Check() error {
	_, err := o.policies()
	return err
}

func (o TenantOptions) policies() (tenant.Policies, error) {
	specs := make(map[string]tenant.Spec, len(o.ByID))
	for id, policy := range o.ByID {
		specs[id] = tenant.Spec(policy)
	}
	return tenant.NewPolicies(tenant.Spec(o.Default), specs)
}
