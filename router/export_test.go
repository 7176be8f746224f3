package router

// LogIsBusy reports whether some line is yet to reach Options.Logger.
func (r *Router) LogIsBusy() bool { return r.observers.log.Busy() }

// NewWithTransport is New with another network to the workers.
var NewWithTransport = newRouter
