package main

import "testing"

func TestRouteAndDoctorShowWhereAnAddressComesFrom(t *testing.T) {
	people := saved(t, "people", "ann a.b@lab.example.org\n")
	site := func(file string) string {
		return " --config " + saved(t, "a.yaml", "email: {domain: example.org}\nusers: {cy: {email: c@example.org}}\n"+
			"directory: {command: [grep, '^{user} ', "+file+"], not_found: [1]}")
	}
	up, down := site(people), site(people+".gone")
	expect(t, "route --user ann"+up, "", 0, "a.b@lab.example.org  owner of job JOB (address from the directory)", "")
	expect(t, "route --user bob"+up, "", 0, "bob@example.org  owner of job JOB (address from email.domain, as the directory has none)", "")
	expect(t, "route --user cy"+down, "", 0, "c@example.org  owner of job JOB (address from users.cy.email)", "")
	expect(t, "route --user ann"+down, "", 0, "as the directory has not answered", "looking up ann: grep: exit status 2")
	expect(t, "doctor --user bob"+up, "", exitFailed, "it has no address for bob", "")
	expect(t, "doctor"+down, "", exitFailed, "FAILED  directory", "")
}

func TestSettingsForPeopleThatWouldDoNothingAreRefused(t *testing.T) {
	for settings, problem := range map[string]string{
		"directory: {command: [ldapsearch, mail]}":          "one of which has {user}",
		"directory: {command: ['{user}']}":                  "a program and then its arguments",
		"directory: {attribute: email}":                     "need a command",
		"operators: {coordinators: true}":                   "only an entry of accounts",
		"users: {ann: {weekly: true}}":                      "only an entry of accounts",
		"accounts: {a: {escalation: {coordinators: true}}}": "only an entry of accounts",
		"accounts: {a: {weekly: true, slack: '#a'}}":        "needs email or coordinators",
		"alerts: {weekly_at: monday}":                       "a day and a time",
	} {
		expect(t, "route --user ann --config "+saved(t, "a.yaml", settings), "", exitUsage, "", problem)
	}
}
