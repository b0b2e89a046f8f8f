package runbooks

import (
	"crypto/sha256"
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const style = `:root{color-scheme:light dark}
body{font:16px/1.55 system-ui,sans-serif;max-width:48rem;margin:0 auto;padding:1rem 1rem 3rem}
h2{margin-top:2rem;border-bottom:1px solid #8884}
code{font:.875em ui-monospace,monospace;background:#8882;padding:.1em .3em;border-radius:4px}
pre{background:#8882;padding:.75rem;border-radius:6px;overflow-x:auto}pre code{background:none;padding:0}
table{border-collapse:collapse}td,th{text-align:left;vertical-align:top;padding:.3rem .6rem;border-bottom:1px solid #8884}`

var layout = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<title>{{.Title}} · jobwatch</title><style>` + style + `</style>
<nav><a href="./">All runbooks</a></nav><main>
{{with .Link}}<p>This site keeps <a href="{{.}}">its own page</a> on this.</p>{{end}}
{{with .Body}}{{.}}{{else}}<h1>{{.Title}}</h1>{{end}}
{{with .Index}}<ul>{{range $name, $title := .}}<li><a href="./{{$name}}">{{$title}}</a> <code>{{$name}}</code></li>{{end}}</ul>{{end}}
</main></html>`))

// ServeHTTP shows the page at /runbooks/NAME, and the list of pages at /runbooks/.
func (l *Library) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "runbooks can only be read", http.StatusMethodNotAllowed)
		return
	}
	name := strings.Trim(strings.TrimPrefix(r.URL.Path, "/runbooks"), "/")
	p, found := l.pages[name]
	view := struct {
		Title, Link string
		Body        template.HTML
		Index       map[string]string
	}{Title: p.title, Link: l.links[event.Kind(name)], Body: p.html}

	hash := sha256.Sum256([]byte(style))
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !found {
		view.Title, view.Index = "Runbooks", map[string]string{}
		for name, p := range l.pages {
			view.Index[name] = p.title
		}
		if name != "" {
			view.Title = "There is no such runbook"
			w.WriteHeader(http.StatusNotFound)
		}
	}
	_ = layout.Execute(w, view) // It fails only when the reader has gone.
}
