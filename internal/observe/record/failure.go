package record

// Meaning is a clause that says what happened to a request.
func (f Failure) Meaning() string {
	if meaning, known := failureMeanings[f]; known {
		return meaning
	}
	return string(f)
}

var failureMeanings = map[Failure]string{
	FailureBadRequest:   "the request was malformed",
	FailureUnauthorized: "the key was missing or wrong",
	FailureNoModel:      "no worker serves the model",
	FailureUnsupported:  "the route or feature is not supported",
	FailureAborted:      "the request was aborted",
	FailureQueueFull:    "the router's queue was full",
	FailureQueueTimeout: "the wait in the router's queue ran out",
	FailureLate:         "the first token could not have come within its limit",
	FailureTenantLimit:  "the tenant was over its limit",
	FailureTooLarge:     "the body was too large",
	FailureOverloaded:   "the router was out of memory or connections",
	FailureNoWorkers:    "no worker was available",
	FailurePaused:       "a trainer had paused the workers",
	FailureUnreachable:  "the connection to the worker failed",
	FailureTimeout:      "the request ran past its time limit",
	FailureFatal:        "workers had died while they ran the request",
	FailureStreamCut:    "the worker's stream broke off",
	FailureWorkerError:  "the worker answered with an error",
	FailureRejected:     "the worker rejected the request",
	FailureClientGone:   "the client left",
	FailureShuttingDown: "the router was shutting down",
	FailureInternal:     "the router hit a bug",
}
