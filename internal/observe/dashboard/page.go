// Package dashboard serves the operator's page, and the recent traffic that it
// draws. The page reads diagnosis and experiments from their own routes.
// Everything here is safe for concurrent use.
package dashboard

import (
	"embed"
	"net/http"
	"path"
)

//go:embed static
var static embed.FS

// The page may load its own files and call its own origin, and nothing else.
// Trusted Types make the browser refuse any string that would be parsed as HTML.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// The system's own table differs between machines, and a module needs the right type to run.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Pages returns the handlers that need no key, by method and path. They hold no data.
func Pages() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /warmpath":             http.HandlerFunc(addSlash),
		"GET /warmpath/":            http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { serveFile(w, "index.html") }),
		"GET /warmpath/static/{id}": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serveFile(w, r.PathValue("id")) }),
	}
}

// addSlash redirects by a relative URL, which keeps a proxy's path prefix.
func addSlash(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "warmpath/")
	w.WriteHeader(http.StatusFound)
}

func serveFile(w http.ResponseWriter, name string) {
	content, err := static.ReadFile("static/" + name)
	if err != nil {
		http.Error(w, "The dashboard has no such file.", http.StatusNotFound)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache")
	_, _ = w.Write(content) // to a buffer
}
