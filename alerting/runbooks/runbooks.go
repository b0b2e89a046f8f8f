// Package runbooks holds a page for each kind of finding, with the site's own pages laid over them.
//
// A page has a section for the job's owner and one for the operator. The first paragraph of each is the
// next step that messages give, unless the section has a line "- `VARIANT`: step" for the finding's variant.
package runbooks

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

//go:embed pages/*.md
var builtIn embed.FS

const (
	ownerHeading    = "## If it is your job"
	operatorHeading = "## If you run the cluster"
	// ownFault stands in for the variant of a device's finding that the application caused.
	ownFault     = "own_fault"
	maxPageBytes = 1 << 20
)

// Settings are the keys under "runbooks".
type Settings struct {
	// Dir holds files named KIND.md, which replace the built-in pages. Files with other names are added.
	Dir string `yaml:"dir"`
	// Links point kinds at the site's own wiki.
	Links map[event.Kind]string `yaml:"links"`
	// OfRules are the pages of the site's rules, in Markdown. A file in Dir replaces one.
	OfRules map[event.Kind]string `yaml:"-"`
}

// Validate refuses a link that is not a web address.
func (s Settings) Validate() error {
	for _, kind := range slices.Sorted(maps.Keys(s.Links)) {
		if u, err := url.Parse(s.Links[kind]); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return fmt.Errorf("links: %s must be an http:// or https:// address", kind)
		}
	}
	return nil
}

// Library is a set of pages. It never changes once it is loaded.
type Library struct {
	pages map[string]page
	links map[event.Kind]string
}

type page struct {
	title, markdown string
	html            template.HTML
	// owner and operator map a variant to its next step. The empty variant has the general one.
	owner, operator map[string]string
}

// Load reads the built-in pages, and then the site's.
func Load(s Settings) (*Library, error) {
	l := &Library{pages: map[string]page{}, links: s.Links}
	if err := l.add(builtIn, "pages"); err != nil {
		return nil, err
	}
	for name, text := range s.OfRules {
		var err error
		if l.pages[string(name)], err = parse(string(name), text, page{}); err != nil {
			return nil, fmt.Errorf("the runbook of the rule %s: %w", name, err)
		}
	}
	if s.Dir != "" {
		if err := l.add(os.DirFS(s.Dir), "."); err != nil {
			return nil, fmt.Errorf("runbooks.dir %s: %w", s.Dir, err)
		}
	}
	return l, nil
}

func (l *Library) add(files fs.FS, dir string) error {
	entries, err := fs.ReadDir(files, dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, ok := strings.CutSuffix(strings.ToLower(entry.Name()), ".md")
		if !ok || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		text, err := readPage(files, path.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if l.pages[name], err = parse(name, text, l.pages[name]); err != nil {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return nil
}

func readPage(files fs.FS, name string) (string, error) {
	info, err := fs.Stat(files, name)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > maxPageBytes {
		return "", fmt.Errorf("%s must be a regular file of at most 1 MiB", name)
	}
	content, err := fs.ReadFile(files, name)
	if err != nil {
		return "", err
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return strings.ReplaceAll(string(content), "\r\n", "\n"), err
}

// parse reads a page. A section that it lacks keeps the next steps of the page that it replaces.
func parse(name, text string, replaced page) (page, error) {
	// goldmark leaves out raw HTML and script links unless it is told otherwise.
	var html bytes.Buffer
	if err := goldmark.New(goldmark.WithExtensions(extension.Table)).Convert([]byte(text), &html); err != nil {
		return page{}, err
	}
	p := page{title: name, markdown: text, html: template.HTML(markCommands(html.String()))}
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if title, ok := strings.CutPrefix(first, "# "); ok {
		p.title = title
	}
	p.owner, p.operator = steps(text, ownerHeading, replaced.owner), steps(text, operatorHeading, replaced.operator)
	return p, nil
}

var (
	codeBlock = regexp.MustCompile(`(?s)(<pre><code[^>]*>)(.*?)</code></pre>`)
	// option matches no more than fits a phone's line.
	option = regexp.MustCompile(` (--?[a-zA-Z][\w-]{0,24})`)
)

// markCommands puts each line of code in a span, so that a page which has to wrap it can show where the next begins,
// and each option in another, which a browser would otherwise break at a hyphen.
func markCommands(html string) string {
	return codeBlock.ReplaceAllStringFunc(html, func(block string) string {
		parts := codeBlock.FindStringSubmatch(block)
		var lines strings.Builder
		for line := range strings.Lines(parts[2]) {
			lines.WriteString("<span>" + option.ReplaceAllString(line, " <span>$1</span>") + "</span>")
		}
		return parts[1] + lines.String() + "</code></pre>"
	})
}

var variantStep = regexp.MustCompile("(?m)^- `([a-z0-9_]+)`: (.+)$")

func steps(text, heading string, otherwise map[string]string) map[string]string {
	_, section, _ := strings.Cut(text, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	_, section, _ = strings.Cut(section, "\n")
	general, _, _ := strings.Cut(strings.TrimSpace(section), "\n\n")
	if general == "" || strings.ContainsAny(general[:1], "`#|-<") {
		return otherwise
	}
	found := map[string]string{"": strings.Join(strings.Fields(general), " ")}
	for _, match := range variantStep.FindAllStringSubmatch(section, -1) {
		found[match[1]] = match[2]
	}
	return found
}

// Names lists the pages in alphabetical order.
func (l *Library) Names() []string { return slices.Sorted(maps.Keys(l.pages)) }

// Title is a page's first heading.
func (l *Library) Title(name string) string { return l.pages[name].title }

// Link is the address of the site's own page on a kind, if it has one.
func (l *Library) Link(name string) string { return l.links[event.Kind(name)] }

// Markdown returns a page as it was written.
func (l *Library) Markdown(name string) (string, bool) {
	p, ok := l.pages[name]
	return p.markdown, ok
}

// HTML returns a page as a fragment that holds no script.
func (l *Library) HTML(name string) (template.HTML, bool) {
	p, ok := l.pages[name]
	return p.html, ok
}

// OwnersHTML is HTML without the section for the operator.
func (l *Library) OwnersHTML(name string) template.HTML {
	before, section, _ := strings.Cut(string(l.pages[name].html), "<h2>"+strings.TrimPrefix(operatorHeading, "## "))
	if next := strings.Index(section, "<h2>"); next >= 0 {
		before += section[next:]
	}
	return template.HTML(before)
}

// Next is the next thing for an owner or an operator to do about a finding, as plain text.
func (l *Library) Next(f event.Finding, operator bool) string {
	steps := l.pages[string(f.Kind)].owner
	if operator {
		steps = l.pages[string(f.Kind)].operator
	}
	variant := cmp.Or(f.Variant, string(f.Needs))
	if f.OwnFault {
		variant = ownFault
	}
	return strings.ReplaceAll(cmp.Or(steps[variant], steps[string(f.Needs)], steps[""]), "`", "")
}
