package router

import "net/http"

func (r *Router) addExperiments(options *Options, routes map[string]http.Handler) error { return nil }
