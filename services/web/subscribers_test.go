package web

import (
	"net/http"
	"strings"
	"testing"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
)

func TestWhoIsToldSaysWhatWillReallyHappen(t *testing.T) {
	t.Parallel()
	r := start(t, "policies: [{match: {account: speech}, shadow: true}]", Options{})
	id := r.shareNode(t).ID
	says := func(page string, texts ...string) {
		t.Helper()
		for _, text := range texts {
			if !strings.Contains(page, text) {
				t.Errorf("the page lacks %q:\n%s", text, page)
			}
		}
	}
	says(r.await(t, "/jobs/101", bearer(r.ann), "has not configured email"), "Not sent", "None of this job's own people")
	says(r.await(t, "/jobs/202", bearer(r.bob), "A policy puts this job in shadow mode"), "Held by shadow mode")
	says(r.await(t, "/incidents/"+id, bearer(r.ann), "Not sent"), "email is not configured")

	for _, to := range []string{"ANN@example.org", "Cy@Example.org", "cy@example.org"} {
		r.expect(t, http.StatusSeeOther, "POST /jobs/101/subscribe", "to="+to, bearer(r.ann))
	}
	page := r.await(t, "/jobs/101", bearer(r.ann), "<strong>cy@example.org")
	if all := strings.ToLower(page); strings.Count(all, "<strong>cy@example.org") != 1 || strings.Count(all, "<strong>ann@example.org") != 1 || strings.Count(page, ">Unsubscribe<") != 2 {
		t.Errorf("ann and cy do not have a row and a button each:\n%s", page)
	}

	says(r.expect(t, http.StatusBadRequest, "POST /jobs/101/subscribe", "to=cy@@<x>&severity=critical", bearer(r.ann)),
		"Job 101", "What is watched", `value="cy@@&lt;x&gt;"`, "<option selected>critical", "is not a mail address")
	for _, bare := range []string{"carol", "Carol", "carol.example.org", ""} {
		says(r.expect(t, http.StatusBadRequest, "POST /jobs/101/subscribe", "to="+bare, bearer(r.ann)), "is not a mail address")
	}
	for _, room := range []string{"%23runs", "C0123ABCD"} {
		r.expect(t, http.StatusSeeOther, "POST /jobs/101/subscribe", "to="+room, bearer(r.ann))
	}
	r.expect(t, http.StatusNotFound, "POST /jobs/101/subscribe", "to=cy@@x", bearer(r.bob))
}

func TestWhoIsToldSaysThatTheOwnerHasNoAddress(t *testing.T) {
	t.Parallel()
	r := start(t, "users: {bob: {email: bob@example.org}}\naccounts: {vision: {email: vision@example.org}}", Options{})
	r.Stop()
	r.Settings.Channels.Email.Domain = ""
	r.Restart(t)
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.StartJob(t, "202", "bob", "speech", "n02")
	mt.Contains(t, r.await(t, "/jobs/101", bearer(r.ann), "vision@example.org"), "No address is known for its owner, ann,")
	mt.Lacks(t, r.await(t, "/jobs/202", bearer(r.bob), "bob@example.org"), "No address")
}
