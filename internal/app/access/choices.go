package access

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// Preferrer is a Cluster that keeps users' preferences, as only a server does.
type Preferrer interface {
	Preferences(ctx context.Context, user string) ([]event.Preference, error)
}

// owns reports whether the caller is the run's owner in person: not a member of its account, an operator, or the holder of a link.
func (s *Session) owns(run *jobs.Run) bool {
	c := s.caller
	return c.IsPerson() && len(c.Runs) == 0 && run.User != "" && s.sees(run) && run.OwnedBy(&event.JobSpec{User: c.User, UID: c.UID})
}

// isGuest reports whether the caller may see the run only as a member of its account.
func (s *Session) isGuest(run *jobs.Run) bool {
	return !s.caller.Operator() && !s.caller.IsNode() && !s.owns(run)
}

// noteGuest has the engine mark a run before a guest's first report, which then cannot set off an action that is asked for later.
func (s *Session) noteGuest(ctx context.Context, run *jobs.Run) error {
	if run.Guest || !s.isGuest(run) {
		return nil
	}
	command := s.command(run.Job, event.Command{Action: event.ActionLimit, Guest: true})
	command.Attempt = run.Attempt
	err := s.publish(ctx, s.cluster.Store, []event.Event{command})
	run.Guest = err == nil
	return err
}

// mayInfluence refuses another member of the account whatever could set off an action that the owner has asked for.
func (s *Session) mayInfluence(run *jobs.Run) error {
	if run.Policy == nil || len(run.Policy.Choices.On) == 0 || !s.isGuest(run) {
		return nil
	}
	return Denied("this job acts on what is found, so only its owner may report for it or set its limits")
}

// Choose adds options, and the job's environment, to a job of the caller's own. It returns what is wrong in the environment.
func (s *Session) Choose(ctx context.Context, id string, attempt int, written []string, environment string) (refused []string, err error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	if len(written) > policy.MaxOptions || len(environment) > event.MaxTextBytes || attempt < 0 {
		return nil, Invalid("give at most %d options and %d bytes of environment, for an attempt from 0", policy.MaxOptions, event.MaxTextBytes)
	}
	job, err := s.findJob(ctx, id, attempt, s.patience())
	if err != nil {
		return nil, err
	}
	if !s.owns(&job.Run) {
		return nil, Denied("only a job's owner may choose its options")
	}
	if err := needRecent(&job.Run); err != nil {
		return nil, err
	}
	site, routing := s.gate.options.Policy(), s.gate.options.Routing()
	fromEnvironment, asked := policy.ParseEnvironment(environment), policy.ParseArguments(written, event.Option{From: event.FromSDK})
	inForce := routing.PolicyOf(&job.Run).Decisions
	if err := site.Check(slices.Concat(inForce, fromEnvironment), asked); err != nil {
		return nil, Invalid("%w", err)
	}
	added := slices.Concat(fromEnvironment, asked)
	for i := range added {
		added[i].By = job.User
	}
	chosen := policy.Add(job.Chosen, added)
	if len(chosen) >= policy.MaxChosen {
		return nil, Invalid("a job has fewer than %d options of its own", policy.MaxChosen)
	}
	for _, o := range site.Refuses(slices.Concat(inForce, asked), fromEnvironment) {
		refused = append(refused, fmt.Sprintf("%s: %.80s: %s", policy.Variable, o, o.Problem))
	}
	command := s.command(job.Job, event.Command{Action: event.ActionChoose, Options: added})
	command.Attempt, command.Command.By = job.Attempt, job.User
	// The next request may name a rule that this one adds, so it must find that in force.
	return refused, s.change(ctx, func() bool {
		return s.lookUp(ctx, id) != nil || len(s.runs[id]) == 0 || !slices.ContainsFunc(added, func(o event.Option) bool {
			return slices.Contains(chosen, o) && !slices.Contains(s.runs[id][0].Chosen, o)
		})
	}, command)
}

func (s *Session) preferrer() (Preferrer, error) {
	keeper, keeps := s.cluster.(Preferrer)
	switch c := s.caller; {
	case !keeps:
		return nil, Errorf(connect.CodeFailedPrecondition, "only a server keeps preferences")
	case !c.IsPerson() || len(c.Runs) > 0 || c.Node != "":
		// A compute node vouches for a user only about the jobs that it holds.
		return nil, Denied("preferences are for their own user, on a login node or with a token")
	}
	return keeper, nil
}

// Preferences returns the caller's own.
func (s *Session) Preferences(ctx context.Context) ([]event.Preference, error) {
	keeper, err := s.preferrer()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	preferences, err := keeper.Preferences(ctx, s.caller.User)
	if err != nil {
		return nil, s.gate.Unavailable(err)
	}
	return preferences, nil
}

// SetPreferences replaces the caller's own.
func (s *Session) SetPreferences(ctx context.Context, preferences []event.Preference) error {
	if _, err := s.preferrer(); err != nil {
		return err
	}
	if err := s.gate.options.Policy().CheckPreferences(preferences); err != nil {
		return Invalid("%w", err)
	}
	return s.change(ctx, func() bool {
		stored, err := s.Preferences(ctx)
		return err != nil || len(stored)+len(preferences) == 0 || reflect.DeepEqual(stored, preferences)
	}, s.command("", event.Command{Action: event.ActionPrefer, Preferences: preferences}))
}

func (j jobService) Choose(ctx context.Context, r *connect.Request[v1.ChooseRequest]) (*connect.Response[v1.ChooseResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, response *v1.ChooseResponse) (err error) {
		response.Refused, err = s.Choose(ctx, r.Msg.Job, int(r.Msg.Attempt), r.Msg.Options, r.Msg.Environment)
		return err
	})
}

func (v siteService) GetPreferences(ctx context.Context, r *connect.Request[v1.GetPreferencesRequest]) (*connect.Response[v1.GetPreferencesResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.GetPreferencesResponse) error {
		preferences, err := s.Preferences(ctx)
		response.Preferences = each(preferences, func(p event.Preference) *v1.Preference {
			m := p.Match
			return &v1.Preference{Options: p.Options, Partition: m.Partition, Account: m.Account, Qos: m.QOS, Name: m.Name, Node: m.Node, Interactive: m.Interactive}
		})
		return err
	})
}

func (v siteService) SetPreferences(ctx context.Context, r *connect.Request[v1.SetPreferencesRequest]) (*connect.Response[v1.SetPreferencesResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, _ *v1.SetPreferencesResponse) error {
		return s.SetPreferences(ctx, each(r.Msg.Preferences, func(p *v1.Preference) event.Preference {
			return event.Preference{Options: p.Options, Match: event.Match{
				Partition: p.Partition, Account: p.Account, QOS: p.Qos, Name: p.Name, Node: p.Node, Interactive: p.Interactive,
			}}
		}))
	})
}

// DecisionMessages converts options for the API.
func DecisionMessages(options []event.Option) []*v1.Decision {
	return each(options, func(o event.Option) *v1.Decision {
		return &v1.Decision{Key: o.Key, Value: o.Value, From: string(o.From), Entry: int32(o.Entry), Line: int32(o.Line), Problem: o.Problem}
	})
}
