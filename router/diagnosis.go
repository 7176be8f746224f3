package router

import "net/http"

func (r *Router) addDiagnosis(options *Options, routes map[string]http.Handler) {}
