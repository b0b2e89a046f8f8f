package web

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

var visionMail = recipient.Recipient{Channel: recipient.ChannelEmail, To: "vision@example.org"}

// sharedFault is an incident that hurts ann's job 101 and bob's 202.
type sharedFault struct {
	*rig
	id, path string
	// al is a colleague of ann's.
	al string
}

func startSharedFault(t *testing.T) sharedFault {
	r := start(t, "accounts: {vision: {email: vision@example.org}}", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.StartJob(t, "202", "bob", "speech", "n02")
	for i := range 5 {
		for _, node := range []string{"n01", "n02"} {
			r.Send(t, apitest.Line("device", time.Duration(i-4)*10*time.Second, `"node":%q,"device":"/scratch","values":{"fs_probe_seconds":%d}`, node, 60+10*i))
		}
	}
	id := r.told(t, "metadata_stall", annMail, visionMail, onCall).ID
	r.await(t, "/incidents/"+id, bearer(r.bob), "bob@example.org")
	return sharedFault{r, id, "/incidents/" + id, r.Token(t, &v1.CreateTokenRequest{User: "al", Accounts: []string{"vision"}})}
}

func (f sharedFault) link(t *testing.T, to recipient.Recipient) visitor {
	return signed(f.signature(t, f.id, to, time.Hour))
}

func (f sharedFault) post(t *testing.T, action, form string, as visitor) {
	t.Helper()
	f.expect(t, http.StatusSeeOther, "POST "+f.path+"/"+action, form, as)
}

// awaitGone returns a page once it no longer says something.
func (r *rig) awaitGone(t testing.TB, path string, as visitor, text string) (page string) {
	t.Helper()
	apitest.Await(t, path+" to stop saying "+text, func() bool {
		page = r.expect(t, http.StatusOK, "GET "+path, "", as)
		return !strings.Contains(page, text)
	})
	return page
}

func TestAFalseAlarmCountsForItsAccountAndCanBeUndone(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	mt.Contains(t, f.expect(t, http.StatusOK, "GET "+f.path+"/false-alarm", "", f.link(t, annMail)), "for vision only. The operators go on")
	f.post(t, "false-alarm", "note=planned", f.link(t, annMail))
	mt.Contains(t, f.await(t, f.path, bearer(f.Admin), "planned"), "ann@example.org (email), for vision", "False alarm…", ">Undo<")
	mt.Contains(t, f.expect(t, http.StatusOK, "GET /incidents", "", bearer(f.Admin)), "for vision only")
	mt.Lacks(t, f.expect(t, http.StatusOK, "GET /incidents?state=false_alarm", "", bearer(f.bob)), f.id)
	mt.Contains(t, f.expect(t, http.StatusOK, "GET /incidents?state=false_alarm", "", bearer(f.al)), f.id)
	mt.Contains(t, f.expect(t, http.StatusOK, "GET /incidents?state=false_alarm", "", bearer(f.Admin)), f.id, "for vision only")
	mt.Lacks(t, f.expect(t, http.StatusOK, "GET /incidents?state=false_alarm&account=speech", "", bearer(f.Admin)), f.id)
	f.post(t, "unmark", "", bearer(f.bob))
	mt.Lacks(t, f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.bob)), "Marked", "planned", "not counted")

	f.Stop()
	f.Restart(t)
	f.await(t, f.path, bearer(f.al), "planned")
	f.post(t, "unmark", "by=ann@example.org+(email)", bearer(f.al))
	f.awaitGone(t, f.path, bearer(f.Admin), "Marked")

	f.post(t, "false-alarm", "note=a+drill", bearer(f.Admin))
	mt.Lacks(t, f.await(t, f.path, bearer(f.bob), "a drill"), ">Undo<", "False alarm…")
	f.expect(t, http.StatusForbidden, "POST "+f.path+"/unmark", "", bearer(f.bob))
	f.post(t, "unmark", "", f.link(t, onCall))
	f.awaitGone(t, f.path, bearer(f.bob), "a drill")
}

func TestAnEarlierReleasesMarkOnAStoredIncidentShowsAndCanBeUndone(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	old := past(1, time.Now())
	old.Infrastructure, old.Jobs[0].User, old.Jobs[0].Account = true, "ann", "vision"
	old.Jobs = append(old.Jobs, incident.Job{Job: "7", Run: "7", User: "bob", Account: "speech", Findings: []int{0}})
	old.Marks = []incident.Mark{{Action: event.ActionFalseAlarm, By: "ann", At: old.Opened, Note: "long ago"}}
	old.FalseAlarm = &old.Marks[0]
	apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), old.ID, old))
	apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), "merged", incident.Incident{ID: "merged", MergedInto: old.ID}))
	path := "/incidents/" + old.ID
	mt.Contains(t, r.await(t, path, bearer(r.Admin), "long ago"), "by ann, for vision")
	r.await(t, "/incidents/merged/false-alarm", bearer(r.ann), "long ago")
	mt.Lacks(t, r.expect(t, http.StatusOK, "GET /incidents?state=false_alarm", "", bearer(r.bob)), path)
	r.expect(t, http.StatusSeeOther, "POST /incidents/merged/false-alarm", "note=mine+too", bearer(r.bob))
	mt.Lacks(t, r.await(t, path, bearer(r.bob), "mine too"), "long ago")
	r.expect(t, http.StatusSeeOther, "POST /incidents/merged/unmark", "", bearer(r.ann))
	mt.Contains(t, r.awaitGone(t, path, bearer(r.Admin), "long ago"), "mine too")
}

func TestEverybodysAcknowledgementShowsToThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	const button = `id="acknowledge"`
	f.post(t, "acknowledge", "note=checking+my+loader", bearer(f.ann))
	mt.Contains(t, f.await(t, f.path, bearer(f.al), "checking my loader"), button)
	f.post(t, "acknowledge", "note=me+too", bearer(f.al))
	f.post(t, "acknowledge", "note=secret+plans", f.link(t, bobMail))
	mt.Contains(t, f.await(t, f.path, bearer(f.Admin), "secret plans"), "checking my loader", "me too", "No operator has acknowledged it", button)
	f.post(t, "acknowledge", "note=failing+over", bearer(f.Admin))
	page := f.await(t, f.path, bearer(f.ann), "failing over")
	mt.Contains(t, page, "checking my loader", "me too", "an operator")
	mt.Lacks(t, page, "secret plans", "bob", "speech", button)
	mt.Lacks(t, f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.Admin)), "No operator has", button)
}

var unmuteButton = regexp.MustCompile(`name="silence" value="(\w+)"`)

// endable returns the silences that a page has a button for.
func endable(page string) (ids []string) {
	for _, found := range unmuteButton.FindAllStringSubmatch(page, -1) {
		ids = append(ids, found[1])
	}
	return ids
}

func TestAMuteFromALinkEndsAfterSigningInAndTheReverse(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	for _, c := range []struct {
		makes, ends visitor
		says        string
	}{
		{f.link(t, annMail), bearer(f.ann), "for ann@example.org alone"},
		{bearer(f.ann), f.link(t, annMail), "for ann alone (ann@example.org)"},
		{f.link(t, onCall), bearer(f.Admin), "for #oncall alone"},
	} {
		f.post(t, "mute", "for=1h&note=at+lunch", c.makes)
		page := f.await(t, f.path, c.ends, "at lunch")
		if mt.Contains(t, page, c.says); strings.Count(page, "muted now") != 1 || len(endable(page)) != 1 {
			t.Fatalf("the page should have one muted recipient, and one button:\n%s", page)
		}
		mt.Lacks(t, f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.bob)), "Muted", "muted now")
		if others := endable(f.expect(t, http.StatusOK, "GET "+f.path, "", f.link(t, visionMail))); len(others) > 0 {
			t.Errorf("another recipient's link may end the mute %s", c.says)
		}
		f.post(t, "unmute", "silence="+endable(page)[0], f.link(t, bobMail))
		mt.Contains(t, f.expect(t, http.StatusOK, "GET "+f.path, "", c.makes), "at lunch")
		f.post(t, "unmute", "silence="+endable(page)[0], c.ends)
		f.awaitGone(t, f.path, c.makes, "Muted")
	}
}

func TestEveryMuteThatAppliesShowsOnThePageAndInTheList(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	mt.Contains(t, f.expect(t, http.StatusOK, "GET "+f.path+"/mute", "", bearer(f.ann)),
		`value="me" checked`, "(ann@example.org)", "(ann@example.org, vision@example.org)")
	mt.Contains(t, f.expect(t, http.StatusOK, "GET "+f.path+"/mute", "", bearer(f.al)), "so this mutes others")
	silence := func(token string, r *v1.CreateSilenceRequest) {
		r.Duration = durationpb.New(time.Hour)
		_, err := f.Client(t, token).CreateSilence(t.Context(), connect.NewRequest(r))
		apitest.Must(t, err)
	}
	silence(f.bob, &v1.CreateSilenceRequest{Job: "202", Note: "secret plans"})
	silence(f.Admin, &v1.CreateSilenceRequest{Node: "n09", Note: "elsewhere"})
	silence(f.Admin, &v1.CreateSilenceRequest{Kinds: []string{"gpu_idle"}, Note: "another kind"})
	f.post(t, "mute", "for=1h&whom=all&note=we+know", bearer(f.ann))
	page := f.await(t, f.path, f.link(t, visionMail), "we know")
	mt.Contains(t, page, "those who hear of job 101 (ann@example.org, vision@example.org)", "by ann")
	if strings.Count(page, "muted now") != 2 || len(endable(page)) != 1 {
		t.Errorf("the account's mail should be muted, and have a button:\n%s", page)
	}

	silence(f.al, &v1.CreateSilenceRequest{Job: "101", Note: "a colleague"})
	silence(f.Admin, &v1.CreateSilenceRequest{Node: "n[01-02]", Note: "recabling"})
	silence(f.Admin, &v1.CreateSilenceRequest{Kinds: []string{"metadata_stall"}, Note: "upgrading"})
	mt.Contains(t, f.await(t, f.path, bearer(f.Admin), "upgrading"), "recabling")
	page = f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.ann))
	listed, err := f.Client(t, f.ann).ListSilences(t.Context(), connect.NewRequest(&v1.ListSilencesRequest{}))
	apitest.Must(t, err)
	for _, shown := range []string{page, listed.Msg.String()} {
		mt.Contains(t, shown, "we know", "a colleague", "n[01-02]")
		mt.Lacks(t, shown, "secret plans", "bob", "elsewhere", "another kind", "recabling", "upgrading")
	}
	all := endable(f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.Admin)))
	if len(endable(page)) != 2 || len(all) != 5 {
		t.Fatalf("ann may end %d mutes, and an operator %d", len(endable(page)), len(all))
	}
	f.expect(t, http.StatusForbidden, "POST "+f.path+"/unmute", "silence="+all[0], bearer(f.ann))
}

func TestAMuteFromAMailThatIsReadAfterTheEndShowsAndCanBeEnded(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	f := sharedFault{rig: r, id: r.told(t, "gpu_fault", annMail, onCall).ID}
	f.path = "/incidents/" + f.id
	_, err := r.Client(t, r.Admin).MarkRepaired(t.Context(), connect.NewRequest(&v1.MarkRepairedRequest{Node: "n01"}))
	apitest.Must(t, err)
	f.await(t, f.path, bearer(f.ann), "Repaired")
	_, err = r.Client(t, r.ann).CreateSilence(t.Context(), connect.NewRequest(&v1.CreateSilenceRequest{Job: "101", Note: "since then", Duration: durationpb.New(time.Hour)}))
	apitest.Must(t, err)

	f.post(t, "mute", "for=1h&note=too+late", f.link(t, annMail))
	page := f.await(t, f.path, bearer(f.ann), "too late")
	if mt.Lacks(t, page, "since then"); len(endable(page)) != 1 {
		t.Fatalf("the page should have one button:\n%s", page)
	}
	f.post(t, "unmute", "silence="+endable(page)[0], bearer(f.ann))
	f.awaitGone(t, f.path, f.link(t, annMail), "Muted")
}

func TestAMuteOfAJobThatHasCrashedShows(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.Send(t, apitest.Line("error", 0, `"job":"101","class":"cuda_oom","text":"CUDA out of memory"`), apitest.Line("job", 0, `"job":"101","state":"failed"`))
	f := sharedFault{rig: r, id: r.told(t, "training_crashed", annMail).ID}
	f.path = "/incidents/" + f.id
	f.post(t, "mute", "for=1h&note=too+late", f.link(t, annMail))
	f.await(t, f.path, f.link(t, annMail), "too late")
}

func TestWhoWasToldListsThoseWhomAMuteKeptFromIt(t *testing.T) {
	t.Parallel()
	r := start(t, "policies: [{match: {account: vision}, mute: [gpu_fault]}]", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	page := r.await(t, "/incidents/"+r.told(t, "gpu_fault", onCall).ID, bearer(r.ann), "by the site&#39;s policies")
	mt.Contains(t, page, "owner of job 101", ">Muted</span>")
	mt.Lacks(t, page, "Unmute", "#oncall")
}

func TestAMistakeInAFormIsShownOnTheForm(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	long := strings.Repeat("x", 2000)
	for _, c := range []struct{ action, form, problem, kept string }{
		{"mute", "for=soon&whom=all&note=typed", "Choose for how long", `value="all" checked`},
		{"mute", "for=24h&whom=them&note=typed", "Choose whom", `value="24h" selected`},
		{"mute", "for=-1h&note=typed", "needs a length", `value="typed"`},
		{"acknowledge", "note=" + long, "A note is at most", long},
		{"false-alarm", "note=" + long, "A note is at most", long},
	} {
		mt.Contains(t, f.expect(t, http.StatusBadRequest, "POST "+f.path+"/"+c.action, c.form, bearer(f.ann)), c.problem, c.kept, `id="confirm"`)
	}
	mt.Contains(t, f.expect(t, http.StatusBadRequest, "POST "+f.path+"/mute", "for=1h&whom=me", bearer(f.al)), "None of your own addresses hears of this")
	mt.Lacks(t, f.expect(t, http.StatusOK, "GET "+f.path, "", bearer(f.Admin)), "Muted", "Acknowledged", "Marked")
}
