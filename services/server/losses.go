package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxLossLines keeps the advice in sight when many streams are damaged.
const maxLossLines = 3

// tellLosses opens an incident for each report of damage in the data directory, and ends it once the report is deleted.
func (r *runner) tellLosses(ctx context.Context) error {
	if r.cluster != r.service.Home || len(r.config.Server.NATS.URLs) > 0 {
		return nil
	}
	var standing []string
	var news []event.Event
	for _, loss := range bus.Losses(r.service.DataDir) {
		source := event.SourceLostData + loss.Found
		standing = append(standing, source)
		if !slices.Contains(r.toldLosses, source) {
			more := len(loss.Lines) - maxLossLines
			text := words.Sentences(strings.Join(loss.Lines[:min(len(loss.Lines), maxLossLines)], " "),
				words.If(more > 0, "The report names %d more.", more), loss.Advice())
			news = append(news, event.Event{Type: event.TypeHealth, Time: time.Now(), Source: source, Status: event.StatusFailed, Text: text})
		}
	}
	for _, source := range r.toldLosses {
		if !slices.Contains(standing, source) {
			news = append(news, event.Event{Type: event.TypeHealth, Time: time.Now(), Source: source, Status: event.StatusOK})
		}
	}
	r.toldLosses = standing
	return r.cluster.Ordered().Publish(ctx, news)
}

func standingLosses(overview engine.Overview) (sources []string) {
	for _, s := range overview.Sources {
		if strings.HasPrefix(s.Name, event.SourceLostData) && s.Status == event.StatusFailed {
			sources = append(sources, s.Name)
		}
	}
	return sources
}
