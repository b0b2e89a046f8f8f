package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// handling is what people have done about an incident: acknowledgements, false alarms and mutes.
type handling struct {
	Marks []fold[markLine]
	Mutes []fold[muteLine]
	// Taken is set once the visitor has acknowledged it, and OwnersOnly while the operators have yet to, though others have.
	Taken, OwnersOnly bool
	// Silenced has the recipients who hear nothing more for now.
	Silenced map[recipient.Recipient]bool
}

// statusMuted is that of a recipient whom a mute has kept from being told.
const statusMuted = "muted"

type markLine struct {
	incident.Mark
	Deed, Whom string
	MayUndo    bool
}

type muteLine struct {
	access.Mute
	Whom, Covers string
}

// markLines puts false alarms first, and then the newest. A standalone page has no session.
func markLines(view *incident.Incident, session *access.Session) []fold[markLine] {
	var lines []markLine
	for _, sort := range []struct {
		action event.Action
		deed   string
	}{{event.ActionFalseAlarm, "Marked a false alarm"}, {event.ActionAcknowledge, "Acknowledged"}} {
		for _, m := range slices.Backward(view.MarksOf(sort.action)) {
			lines = append(lines, markLine{m, sort.deed, message.MarkedFor(view, m), session != nil && session.MayUndo(m)})
		}
	}
	return folded(lines, 3, 0)
}

// handle adds to a story what depends on the visitor, and lists under who was told those whom a mute has kept from it.
func (v *visit) handle(s *story, muting access.Muting) {
	acknowledgements := s.View.MarksOf(event.ActionAcknowledge)
	s.Marks, s.Taken = markLines(s.View, v.session), slices.ContainsFunc(acknowledgements, v.session.Made)
	s.OwnersOnly = v.caller.Operator() && len(acknowledgements) > 0 && s.View.Acknowledged == nil && s.View.FalseAlarm == nil && s.View.State == incident.StateOpen

	told := slices.Clone(s.View.Recipients)
	s.Silenced = map[recipient.Recipient]bool{}
	listed, hears := map[recipient.Recipient]bool{}, map[recipient.Recipient]bool{}
	for _, t := range told {
		listed[t.Key()] = true
	}
	for _, l := range muting.Listeners {
		s.Silenced[l.Key()], hears[l.Key()] = l.Muted, listed[l.Key()] || !l.Optional
		if l.Muted && !listed[l.Key()] && !l.Optional && !l.Escalation {
			told = append(told, incident.Told{Recipient: l.Recipient, Why: l.Why, Status: statusMuted})
		}
	}
	s.Told = folded(failedFirst(told), 5, 0)

	var lines []muteLine
	for _, m := range muting.Mutes {
		muted := slices.DeleteFunc(slices.Clone(m.Muted), func(to recipient.Recipient) bool { return !hears[to.Key()] })
		lines = append(lines, muteLine{m, mutedWhom(m.Mute, muted), mutedWhat(m.Mute)})
	}
	s.Mutes = folded(lines, 3, 0)
}

func mutedWhom(m *route.Mute, muted []recipient.Recipient) string {
	addresses := words.If(len(muted) > 0, " (%s)", addressList(muted))
	switch {
	case m.Recipient != recipient.Recipient{}:
		return m.Recipient.To + " alone"
	case m.Personal:
		return m.By + " alone" + addresses
	case m.Operator && m.Job == "" || len(m.Jobs) == 0:
		return "everybody"
	}
	return "those who hear of job" + words.If(len(m.Jobs) > 1, "s") + " " + shortList(m.Jobs) + addresses
}

// mutedWhat says what else a silence covers, since ending it ends that too.
func mutedWhat(m *route.Mute) string {
	if m.Incident != "" || m.Setting != "" {
		return ""
	}
	what := "every incident"
	if len(m.Kinds) > 0 {
		what = strings.Trim(strings.ReplaceAll(fmt.Sprint(m.Kinds), " ", ", "), "[]")
	}
	return what + words.If(m.Job != "", " in job %s", cmp.Or(slices.Concat(m.Jobs, []string{m.Job})...)) + words.If(m.Node != "", " on %s", m.Node)
}

func addressList(all []recipient.Recipient) string {
	var names []string
	for _, to := range all {
		names = append(names, to.To)
	}
	return shortList(slices.Compact(names)) // A mail and a direct message may go to one address.
}

func shortList(names []string) string {
	shown := first(4, names)
	return strings.Join(shown.Shown, ", ") + words.If(shown.More > 0, " and %d more", shown.More)
}

// The answers to whom a mute is for.
const muteMe, muteAll = "me", "all"

// confirmPage is an action's form, which is where the links in a message lead.
type confirmPage struct {
	story
	Action string
	// ForAll is set if the visitor's marks and mutes count for everybody, and Tenants is otherwise whom they count for.
	ForAll  bool
	Tenants string
	// Recipient is whom a link is for. Own and Everybody are the addresses that a signed-in person may mute.
	Recipient, Own, Everybody string
	// These are what was sent, when it was refused.
	Problem, Note, For, Whom string
}

func (*site) confirm(action string) func(*visit) error {
	return func(v *visit) error { return v.confirm(http.StatusOK, action, "") }
}

func (v *visit) confirm(status int, action, problem string) error {
	s, muting, err := v.story(action == "mute")
	if err != nil {
		return err
	}
	var tenants []string
	for _, tenant := range s.View.Tenants() {
		tenants = append(tenants, tenant.String())
	}
	var everybody []recipient.Recipient
	for _, l := range muting.Listeners {
		if !l.Optional {
			everybody = append(everybody, l.Recipient)
		}
	}
	return v.answer(status, "confirm", confirmPage{
		story: s, Action: action, ForAll: v.caller.Operator(), Tenants: shortList(tenants),
		Recipient: v.recipient.To, Own: addressList(muting.Own), Everybody: addressList(everybody),
		Problem: problem, Note: v.r.PostFormValue("note"), For: v.r.PostFormValue("for"), Whom: v.r.PostFormValue("whom"),
	})
}

// settle leads back to the incident or, after a mistake, shows the action's form again with what was typed.
func (v *visit) settle(action string, err error) error {
	if status, mistake := map[connect.Code]int{
		connect.CodeInvalidArgument: http.StatusBadRequest, connect.CodeResourceExhausted: http.StatusTooManyRequests,
	}[connect.CodeOf(err)]; mistake {
		return v.confirm(status, action, sentence(access.Reason(err)))
	}
	return v.backToIncident(err)
}

func (v *visit) backToIncident(err error) error {
	if err != nil {
		return err
	}
	return v.redirect(v.frame("", "").Within(v.r.PathValue("id")))
}

func (*site) mark(action string, do func(s *access.Session, ctx context.Context, id, note string) error) func(*visit) error {
	return func(v *visit) error {
		return v.settle(action, do(v.session, v.ctx, v.r.PathValue("id"), v.r.PostFormValue("note")))
	}
}

func (*site) undoFalseAlarm(v *visit) error {
	err := v.session.UndoFalseAlarm(v.ctx, v.r.PathValue("id"), v.r.PostFormValue("by"))
	if connect.CodeOf(err) == connect.CodeFailedPrecondition {
		err = nil // Somebody else was quicker.
	}
	return v.backToIncident(err)
}

// mute silences an incident. A link's is for its recipient alone. A signed-in person's is for their own addresses,
// unless they choose all that they may mute, or have no address that hears of it.
func (*site) mute(v *visit) error {
	s, muting, err := v.story(true)
	if err != nil {
		return err
	}
	want := route.Silence{Incident: s.View.ID, Recipient: v.recipient, Note: v.r.PostFormValue("note")}
	length, err := time.ParseDuration(v.r.PostFormValue("for"))
	switch whom := v.r.PostFormValue("whom"); {
	case err != nil:
		err = access.Invalid("choose for how long to mute it")
	case whom != "" && whom != muteMe && whom != muteAll:
		err = access.Invalid("choose whom to mute it for")
	case v.byLink() && whom == muteAll:
		err = access.Invalid("a link mutes its own recipient alone: sign in to mute others")
	case !v.byLink() && whom == muteMe && len(muting.Own) == 0:
		err = access.Invalid("none of your own addresses hears of this incident")
	default:
		want.Personal = !v.byLink() && whom != muteAll && len(muting.Own) > 0
		_, err = v.session.Silence(v.ctx, want, length)
	}
	return v.settle("mute", err)
}

func (*site) unmute(v *visit) error {
	return v.backToIncident(v.session.Unmute(v.ctx, v.r.PathValue("id"), v.r.PostFormValue("silence")))
}

// marked sums up a view's marks for a line of a list.
func marked(view *incident.Incident) string {
	mistaken, taken := message.MarkedBy(view, event.ActionFalseAlarm), message.MarkedBy(view, event.ActionAcknowledge)
	return words.If(mistaken != "", " · marked a false alarm by %s", mistaken) + words.If(taken != "" && view.FalseAlarm == nil, " · acknowledged by %s", taken)
}
