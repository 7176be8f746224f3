// Package parity holds the test that compares warmpath with the released
// sglang_router, call by call. The script "run" beside it installs that router
// and runs the test.
package parity
