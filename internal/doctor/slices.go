package doctor

import "slices"

// These slices hold only a few members, addresses or records, so linear search is sufficient.

func appendUnique[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func filterSlice[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// findFirst returns the first item for which matches is true, or the zero value.
func findFirst[T any](list []T, matches func(T) bool) (item T) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return item
}

func mapSlice[T, U any](list []T, convert func(T) U) []U {
	converted := make([]U, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// subtractSlice returns the items of list that are not in others.
func subtractSlice[T comparable](list, others []T) []T {
	return filterSlice(list, func(item T) bool { return !slices.Contains(others, item) })
}

func isSameSet[T comparable](a, b []T) bool {
	return len(subtractSlice(a, b))+len(subtractSlice(b, a)) == 0
}

func hasOverlap[T comparable](a, b []T) bool { return len(subtractSlice(a, b)) < len(a) }

// groupBy groups the items of list by key, in order of each key's first occurrence.
func groupBy[T any, Key comparable](list []T, key func(T) Key) [][]T {
	var groups [][]T
	index := map[Key]int{}
	for _, item := range list {
		i, seen := index[key(item)]
		if !seen {
			i, index[key(item)] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

// findLongest returns the first group of maximum length, or nil if there are none.
func findLongest[T any](groups [][]T) (found []T) {
	for _, group := range groups {
		if len(group) > len(found) {
			found = group
		}
	}
	return found
}
