package report

func collect[T, U any](items []T, get func(T) U) []U {
	values := make([]U, len(items))
	for i, item := range items {
		values[i] = get(item)
	}
	return values
}

// groupBy keeps both groups and items in the order of first appearance.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	places := map[K]int{}
	for _, item := range items {
		place, found := places[key(item)]
		if !found {
			place = len(groups)
			places[key(item)] = place
			groups = append(groups, nil)
		}
		groups[place] = append(groups[place], item)
	}
	return groups
}

func distinct[T comparable](items []T) []T {
	return collect(groupBy(items, func(item T) T { return item }), func(group []T) T { return group[0] })
}

func filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
