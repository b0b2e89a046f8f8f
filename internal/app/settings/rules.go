package settings

import (
	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// addRules makes each rule a kind, with a runbook. One that is wrong keeps its name, so that its fault is reported once.
func (s *Settings) addRules(c *checker) {
	if len(s.Rules) == 0 {
		return
	}
	if place, err := s.Rules.CheckNames(s.Detectors.Catalog().Names()); err != nil {
		c.invalid(itemPath("rules", place), err.Error())
	}
	s.Detectors.Extra = s.Rules.Definitions()
	books := &s.Channels.Runbooks
	books.OfRules = map[event.Kind]string{}
	if books.Links == nil {
		books.Links = map[event.Kind]string{}
	}
	for _, r := range s.Rules[:min(len(s.Rules), rule.MaxRules)] {
		books.OfRules[r.Name] = r.Page()
		if link := r.Link(); link != "" && books.Links[r.Name] == "" {
			books.Links[r.Name] = link
		}
	}
}
