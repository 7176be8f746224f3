package record

// Demand is what one model's present traffic asks of its workers in one role. Bulk requests are left out.
// It counts servers, since ranks cannot be started one by one.
type Demand struct {
	Model string
	Role  Role
	// Servers counts those that can take a request now.
	Servers int
	Need
	// InRouter is queued or held by this router. OnWorkers has been sent, by any replica, and has no first token yet.
	InRouter, OnWorkers Waiting
	// Cheapest is the URL of the server that costs the least to remove, if there is any, and RemovalSeconds that cost.
	Cheapest       string
	RemovalSeconds float64
}

// Need is a number of workers, and its parts.
type Need struct {
	// Workers is the greater of Compute and Contexts, plus Backlog.
	Workers float64
	// Prefill and Decode are the workers that each would keep fully busy. Compute does both within the limits.
	Prefill, Decode, Compute float64
	// Contexts have the memory for running requests and for sessions between turns.
	Contexts float64
	// Backlog clears the waiting prefills.
	Backlog float64
}

// Add adds other, times a factor.
func (n *Need) Add(other Need, factor float64) {
	n.Workers += other.Workers * factor
	n.Prefill += other.Prefill * factor
	n.Decode += other.Decode * factor
	n.Compute += other.Compute * factor
	n.Contexts += other.Contexts * factor
	n.Backlog += other.Backlog * factor
}

// Waiting is requests, and the time that one worker would take to prefill them.
type Waiting struct {
	Requests       int
	PrefillSeconds float64
}

// Add adds other.
func (w *Waiting) Add(other Waiting) {
	w.Requests += other.Requests
	w.PrefillSeconds += other.PrefillSeconds
}

// Add takes in another group of the same model and role.
func (d *Demand) Add(other *Demand) {
	d.Servers += other.Servers
	d.Need.Add(other.Need, 1)
	d.InRouter.Add(other.InRouter)
	d.OnWorkers.Add(other.OnWorkers)
	if d.Cheapest == "" || other.Cheapest != "" && other.RemovalSeconds < d.RemovalSeconds {
		d.Cheapest, d.RemovalSeconds = other.Cheapest, other.RemovalSeconds
	}
}
