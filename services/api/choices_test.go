package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

func decisionsOf(t *testing.T, c *apiclient.Client, job string) string {
	response, err := c.Route(t.Context(), connect.NewRequest(&v1.RouteRequest{Job: job}))
	apitest.Must(t, err)
	var all []string
	for _, d := range response.Msg.Decisions {
		all = append(all, d.From+":"+d.Key)
	}
	return strings.Join(all, " ")
}

func TestOnlyItsOwnerChoosesForAJob(t *testing.T) {
	s := apitest.Start(t, "api: {patience: 1s}\npolicies: [{match: {account: vision}, mute: gpu_idle}]\n")
	s.StartJob(t, "1", "ann", "vision", "n01")
	as := func(r *v1.CreateTokenRequest) *apiclient.Client { return s.Client(t, s.Token(t, r)) }
	ann, mate := as(&v1.CreateTokenRequest{Role: "user", User: "ann"}), as(&v1.CreateTokenRequest{Role: "user", User: "bob", Accounts: []string{"vision"}})
	asks := &v1.ChooseRequest{Job: "1", Options: []string{"on.training_stalled=stop"}}
	elsewhere := connect.NewRequest(asks)
	apiclient.Vouch(elsewhere.Header(), "ann", 1001)
	if _, err := as(&v1.CreateTokenRequest{Role: "node", Node: "n02"}).Choose(t.Context(), elsewhere); connect.CodeOf(err) != connect.CodeNotFound {
		t.Errorf("a node that the job is not on: %v", err)
	}
	for who, c := range map[string]*apiclient.Client{"a member": mate, "an operator": s.Client(t, s.Admin), "its node": as(&v1.CreateTokenRequest{Role: "node", Node: "n01"})} {
		if _, err := c.Choose(t.Context(), connect.NewRequest(asks)); connect.CodeOf(err) != connect.CodePermissionDenied {
			t.Errorf("%s: %v", who, err)
		}
	}
	if _, err := ann.Choose(t.Context(), connect.NewRequest(&v1.ChooseRequest{Job: "1", Options: []string{"finished", "on.gpu_idle=restart"}})); connect.CodeOf(err) != connect.CodeInvalidArgument {
		t.Errorf("a restart: %v", err)
	}
	asks.Environment = "loss=ce,colour=red"
	response, err := ann.Choose(t.Context(), connect.NewRequest(asks))
	if apitest.Must(t, err); len(response.Msg.Refused) != 1 {
		t.Errorf("refused: %q", response.Msg.Refused)
	}
	apitest.Await(t, "the choices", func() bool { return decisionsOf(t, ann, "1") == "policy:mute environment:loss sdk:on.training_stalled" })
	_, limiting := mate.SetLimits(t.Context(), connect.NewRequest(&v1.SetLimitsRequest{Job: "1", Slowdown: 0.01}))
	_, reporting := mate.Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: "1", Progress: []*v1.Progress{{What: &v1.Progress_Step{Step: &v1.Step{Number: 1}}}}}))
	if connect.CodeOf(limiting) != connect.CodePermissionDenied || connect.CodeOf(reporting) != connect.CodePermissionDenied {
		t.Errorf("a member could set off the action: %v, %v", limiting, reporting)
	}
}

func TestPreferencesAreOneUsersAndOutliveARestart(t *testing.T) {
	s := apitest.Start(t, "")
	s.StartJob(t, "1", "ann.b@lab", "vision", "n01")
	ann := s.Client(t, s.Token(t, &v1.CreateTokenRequest{Role: "user", User: "ann.b@lab"}))
	set := func(preferences ...*v1.Preference) error {
		_, err := ann.SetPreferences(t.Context(), connect.NewRequest(&v1.SetPreferencesRequest{Preferences: preferences}))
		return err
	}
	for _, wrong := range []*v1.Preference{{}, {Options: []string{"shadow=off"}}, {Options: []string{"detectors.training_crashed=off"}}, {Options: []string{"mute"}, Node: []string{"n[0-9999]"}}} {
		if err := set(wrong); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Errorf("%v: %v", wrong, err)
		}
	}
	apitest.Must(t, set(&v1.Preference{Options: []string{"finished"}, Account: []string{"vis*"}}, &v1.Preference{Options: []string{"mute"}, Account: []string{"speech"}}))
	apitest.Await(t, "the running job", func() bool { return decisionsOf(t, ann, "1") == "preference:finished" })
	s.Stop()
	s.Restart(t)
	s.StartJob(t, "2", "ann.b@lab", "speech", "n02")
	s.StartJob(t, "3", "bob", "speech", "n03")
	kept, err := ann.GetPreferences(t.Context(), connect.NewRequest(&v1.GetPreferencesRequest{}))
	apitest.Must(t, err)
	if hers, his := decisionsOf(t, ann, "2"), decisionsOf(t, s.Client(t, s.Admin), "3"); hers != "preference:mute" || his != "" || len(kept.Msg.Preferences) != 2 {
		t.Errorf("got %q, %q and %v", hers, his, kept.Msg)
	}
}

func TestAJobsOwnRuleIsAKindForItsSilencesAndSubscribers(t *testing.T) {
	s := apitest.Start(t, "email: {smtp: 'smtp://127.0.0.1:1', domain: example.org}\n")
	s.StartJob(t, "1", "ann", "vision", "n01")
	s.StartJob(t, "2", "ann", "vision", "n02")
	ann := s.Client(t, s.Token(t, &v1.CreateTokenRequest{Role: "user", User: "ann"}))
	_, err := ann.Choose(t.Context(), connect.NewRequest(&v1.ChooseRequest{Job: "1", Options: []string{"rule.low=reward < 1"}}))
	apitest.Must(t, err)
	apitest.Await(t, "the rule", func() bool { return decisionsOf(t, ann, "1") == "sdk:rule.low" })
	for _, c := range []struct {
		job, kind string
		taken     bool
	}{{"1", "low", true}, {"1", "lo", false}, {"2", "low", false}} {
		kinds := []string{"gpu_idle", c.kind}
		_, silencing := ann.CreateSilence(t.Context(), connect.NewRequest(&v1.CreateSilenceRequest{Job: c.job, Kinds: kinds, Duration: durationpb.New(time.Hour)}))
		_, subscribing := ann.Subscribe(t.Context(), connect.NewRequest(&v1.SubscribeRequest{Job: c.job, Kinds: kinds, Recipients: []*v1.Recipient{{Channel: "email", To: "bob@example.org"}}}))
		for _, err := range []error{silencing, subscribing} {
			if c.taken && err != nil || !c.taken && !strings.Contains(fmt.Sprint(err), "unknown kind") {
				t.Errorf("%s of job %s: %v", c.kind, c.job, err)
			}
		}
	}
}

func TestAJobRemembersThatAnotherMemberSpokeForIt(t *testing.T) {
	var home *server.Cluster
	s := apitest.Start(t, "", func(_ context.Context, service *server.Service, _ *api.API) error {
		home = service.Home
		return nil
	})
	ann := s.Client(t, s.Token(t, &v1.CreateTokenRequest{Role: "user", User: "ann"}))
	mate := s.Client(t, s.Token(t, &v1.CreateTokenRequest{Role: "user", User: "bob", Accounts: []string{"vision"}}))
	for job, by := range map[string][2]*apiclient.Client{"1": {ann, ann}, "2": {mate, ann}, "3": {ann, mate}} {
		s.StartJob(t, job, "ann", "vision", "n0"+job)
		_, err := by[0].Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: job, Progress: []*v1.Progress{{What: &v1.Progress_Step{Step: &v1.Step{Number: 1}}}}}))
		apitest.Must(t, err)
		_, err = by[1].SetLimits(t.Context(), connect.NewRequest(&v1.SetLimitsRequest{Job: job, Slowdown: 0.01}))
		apitest.Must(t, err)
		apitest.Await(t, "the limits and the mark of job "+job, func() bool {
			runs, err := home.Runs(t.Context(), job)
			return err == nil && runs[0].Limits.Slowdown > 0 && runs[0].Guest == (job != "1")
		})
	}
}
