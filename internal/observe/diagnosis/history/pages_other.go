//go:build !linux

package history

func (*tables) preferHugePages() {}
