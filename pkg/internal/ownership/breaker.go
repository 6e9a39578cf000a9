package ownership

// TooManyOrphans is the breaker of every collector. Leaks come one at a time; more than 3 resources in use,
// and more than 10% of ours, losing their owners at once means a restored or cloned cluster.
func TooManyOrphans(orphans, ours int) bool {
	return orphans > 3 && orphans*10 > ours
}
