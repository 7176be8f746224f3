//go:build !unix

package hub

// isPrivate trusts the temporary folder, of which each Windows user has their own.
func isPrivate(string) bool { return true }
