package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

//go:embed templates
var files embed.FS

// The style sheet and the script are part of every page, so that one request fetches all of it.
var (
	//go:embed style.css
	style string
	//go:embed live.js
	script string
)

type templates struct {
	pages map[string]*template.Template
	// policy lets a page use its own style sheet and script, and nothing else.
	policy string
}

func parseTemplates() templates {
	t := templates{pages: map[string]*template.Template{}}
	t.policy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'",
		policyHash(style), policyHash(script))
	shared := template.Must(template.New("layout.html").Funcs(wording()).Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"policy": func() string { return t.policy },
	}).ParseFS(files, "templates/parts/*.html"))
	pages, _ := fs.Glob(files, "templates/*.html") // The pattern is well formed.
	for _, page := range pages {
		t.pages[strings.TrimSuffix(path.Base(page), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, page))
	}
	return t
}

func policyHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (t templates) render(name string, page any) ([]byte, error) {
	var html bytes.Buffer
	err := t.pages[name].Execute(&html, page)
	return []byte(event.PrintableLines(html.String())), err
}

// frame is what surrounds a page, and makes its addresses.
type frame struct {
	// Section is the entry of the menu that the page belongs to.
	Title, Section string
	// Who is empty when nobody is signed in.
	Who                        string
	Operator, CanSignOut, Demo bool
	// Next is where signing in leads.
	Next string
	// Live pages update by themselves. A Standalone one is a file, with no server behind it.
	Live, Standalone bool

	root string
	// kept is the query that every address carries. signature is added to addresses within the incident that a link opened.
	kept      url.Values
	signature string
	// hearing is nil on a page that is about no cluster.
	hearing func() access.Hearing
}

// To is the address of a page.
func (f frame) To(segments ...string) string { return f.with(nil, segments...) }

// Within is the address of a part of the incident that is shown. It carries on the link that opened it.
func (f frame) Within(segments ...string) string {
	query := url.Values{}
	if f.signature != "" {
		query.Set(signatureKey, f.signature)
	}
	return f.with(query, append([]string{"incidents"}, segments...)...)
}

// Query is the address of a page with one key in its query.
func (f frame) Query(page, key string, value any) string {
	return f.with(url.Values{key: {fmt.Sprint(value)}}, page)
}

// Cluster is the name to hand on in a form, and is empty for the server's own.
func (f frame) Cluster() string { return f.kept.Get(clusterKey) }

func (f frame) with(query url.Values, segments ...string) string {
	escaped := make([]string, len(segments))
	for i, segment := range segments {
		escaped[i] = url.PathEscape(segment)
	}
	all := url.Values{}
	maps.Copy(all, f.kept)
	maps.Copy(all, query)
	return strings.TrimSuffix(f.root+strings.Join(escaped, "/")+"?"+all.Encode(), "?")
}
