// Command warmpath is a cache-aware router for SGLang workers.
package main

import "github.com/warmpath/warmpath/internal/cli"

func main() { cli.Main() }
