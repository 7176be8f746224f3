package engine

// KeepModelsOf fills in the names that a slow or failed reading left out.
func (i *Info) KeepModelsOf(earlier *Info) {
	if len(i.Models) == 0 || i.Unlisted && len(earlier.Models) > 0 && i.Models[0] == earlier.Models[0] {
		i.Models, i.Adapters = earlier.Models, earlier.Adapters
	}
}

// RestartedSince reports whether i comes from another process than earlier did.
func (i *Info) RestartedSince(earlier *Info) (restarted, known bool) {
	restarted = differ(i.Seed, earlier.Seed) || differ(i.StartTime, earlier.StartTime)
	return restarted, restarted || (i.StartTime != "" && earlier.StartTime != "")
}

// HasNewWeightsSince reports whether the worker's weights have been updated since earlier.
func (i *Info) HasNewWeightsSince(earlier *Info) bool {
	return differ(i.ModelPath, earlier.ModelPath) || differ(i.WeightVersion, earlier.WeightVersion)
}

// RestartedSince reports whether r is known to come from another process than info did.
func (r LoadReport) RestartedSince(info *Info) bool { return differ(r.StartTime, info.StartTime) }

func differ(now, then string) bool { return now != "" && then != "" && now != then }
