package replay

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
)

// The stand-in addresses of a site that has named nobody.
const (
	ownersDomain     = "owners.invalid"
	operatorsAddress = "operators@site.invalid"
)

// namesNobody reports whether the settings have no way to reach anyone.
func namesNobody(s *route.Settings) bool {
	return s.Site.MailDomain == "" && !s.Site.Directory && len(s.Users)+len(s.Accounts)+len(s.OperatorRoutes()) == 0
}

// Summarise returns a player with a Summary for each of the settings: the site's own, and perhaps others to compare with.
// It supposes the site switched on. Shadow mode is lifted, unless a policy pilots a part of the site and so makes it the
// very question. Other settings that name nobody reach the site's own people, and people with no address yet get a stand-in.
func Summarise(night Night, only []string, all ...engine.Settings) (players []*Player) {
	piloted := slices.ContainsFunc(all, func(s engine.Settings) bool { return s.Alerting.Shadow && !s.Alerting.AllShadowed() })
	settingUp := slices.ContainsFunc(all, func(s engine.Settings) bool { return s.Alerting.Shadow })
	own := all[0].Alerting
	for _, s := range all {
		a := &s.Alerting
		if namesNobody(a) {
			kinds := a.Site.Kinds
			a.Operators, a.Accounts, a.Users, a.Site = own.Operators, own.Accounts, own.Users, own.Site
			a.Site.Kinds = kinds
		}
		nobody := namesNobody(a)
		if nobody {
			a.Operators.Email = route.List{operatorsAddress}
		}
		if a.Site.MailDomain == "" && (nobody || settingUp && !a.Site.Directory) {
			a.Site.MailDomain, a.Site.DirectMessages = ownersDomain, false
		}
		lifted := a.Shadow && !piloted
		a.Shadow = a.Shadow && piloted
		player := NewPlayer(engine.New(s))
		player.Summary = NewSummary(s, night, only)
		player.Summary.ShadowLifted = lifted
		players = append(players, player)
	}
	return players
}
