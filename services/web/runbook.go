package web

import (
	"html/template"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
)

type runbookPage struct {
	frame
	Body template.HTML
	Wiki string
	// Index maps each page's name to its title.
	Index map[string]string
}

func (s *site) runbooks(v *visit) error {
	library, page := s.service.Runbooks(), runbookPage{frame: v.frame("Runbooks", "runbooks"), Index: map[string]string{}}
	for _, name := range library.Names() {
		page.Index[name] = library.Title(name)
	}
	return v.show("runbook", page)
}

func (s *site) runbook(v *visit) error {
	library, name := s.service.Runbooks(), v.r.PathValue("name")
	body, found := library.HTML(name)
	if !found {
		return access.Errorf(connect.CodeNotFound, "there is no runbook %.80q: Runbooks, in the menu, lists them all", name)
	}
	return v.show("runbook", runbookPage{frame: v.frame(library.Title(name), "runbooks"), Body: body, Wiki: library.Link(name)})
}
