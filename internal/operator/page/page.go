// Package page serves the live page, which draws /api/v1/overview once a second.
package page

import (
	"embed"
	"net/http"
)

//go:embed index.html page.css icon.svg *.js
var files embed.FS

// policy is the Content-Security-Policy, which allows only the page's own files. Key names may come from
// untrusted input, so it also requires Trusted Types, which disables innerHTML and the like.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at / and its files beside it. They refer to each other and
// to the overview by relative URLs, so a reverse proxy may add a prefix.
func Handler() http.Handler {
	server := http.FileServerFS(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache") // an upgrade changes the files together
		server.ServeHTTP(w, r)
	})
}
