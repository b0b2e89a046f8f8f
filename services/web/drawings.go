package web

import (
	"context"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

const (
	maxDrawings = 200
	// maxDrawing is how many are made at once, because each reads the buffer or a recording.
	maxDrawing  = 2
	drawTimeout = time.Minute
	// A page waits this long for its first charts, and for newer ones. Then it shows what there is, and asks again.
	firstWait, laterWait = 2 * time.Second, 80 * time.Millisecond
	// A drawing is made again when it is this old, or ten times as old as it took to make.
	drawingLife = 4 * time.Second

	pagePanels, messagePanels = 6, 3
)

// drawing is a figure as a page shows it.
type drawing struct {
	chart.Figure
	Plots []plot
	// Pending is set while the first is being made, and Failed when it could not be.
	Pending, Failed bool
}

type plot struct {
	*chart.Panel
	SVG template.HTML
	// Times are the figure's ticks.
	Times []chart.Tick
}

func draw(figure chart.Figure) (drawing, error) {
	d := drawing{Figure: figure}
	for i := range figure.Panels {
		svg, err := figure.SVG(i)
		if err != nil {
			return drawing{}, err
		}
		d.Plots = append(d.Plots, plot{&figure.Panels[i], svg, figure.Ticks})
	}
	return d, nil
}

// Of lists the plots that have a role.
func (d drawing) Of(role string) []plot {
	return slices.DeleteFunc(slices.Clone(d.Plots), func(p plot) bool { return p.Role != role })
}

// drawings keeps the charts that were lately looked at, so that no page waits long for evidence to be read.
type drawings struct {
	ctx   context.Context
	log   *zap.Logger
	turns chan struct{}

	mu    sync.Mutex
	byKey map[string]*cachedDrawing
}

type cachedDrawing struct {
	drawing     drawing
	used, stale time.Time
	// done is closed when the drawing under way is finished. It is nil when none is.
	done chan struct{}
}

func newDrawings(ctx context.Context, log *zap.Logger) *drawings {
	return &drawings{ctx: ctx, log: log, turns: make(chan struct{}, maxDrawing), byKey: map[string]*cachedDrawing{}}
}

// get returns the cached drawing for a key. The key must cover all that gather depends on, including the viewer.
func (d *drawings) get(ctx context.Context, key string, gather func(context.Context) (chart.Figure, error)) drawing {
	d.mu.Lock()
	e, wait := d.byKey[key], laterWait
	if e == nil {
		d.makeRoom()
		e, wait = &cachedDrawing{drawing: drawing{Pending: true}}, firstWait
		d.byKey[key] = e
	}
	e.used = time.Now()
	if e.done == nil && e.used.After(e.stale) {
		e.done = make(chan struct{})
		go d.redraw(e, gather)
	}
	done := e.done
	d.mu.Unlock()

	if done != nil {
		select {
		case <-done:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return e.drawing
}

func (d *drawings) makeRoom() {
	if len(d.byKey) >= maxDrawings {
		delete(d.byKey, slices.MinFunc(slices.Collect(maps.Keys(d.byKey)), func(a, b string) int { return d.byKey[a].used.Compare(d.byKey[b].used) }))
	}
}

func (d *drawings) redraw(e *cachedDrawing, gather func(context.Context) (chart.Figure, error)) {
	began := time.Now()
	made, err := d.inTurn(gather)
	made.Failed = err != nil
	if made.Failed && d.ctx.Err() == nil {
		d.log.Warn("cannot draw a page's charts", zap.Error(err))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	close(e.done)
	e.drawing, e.done, e.stale = made, nil, time.Now().Add(min(max(drawingLife, 10*time.Since(began)), drawTimeout))
}

func (d *drawings) inTurn(gather func(context.Context) (chart.Figure, error)) (made drawing, err error) {
	ctx, cancel := context.WithTimeout(d.ctx, drawTimeout)
	defer cancel()
	select {
	case d.turns <- struct{}{}:
	case <-ctx.Done():
		return made, ctx.Err()
	}
	defer func() {
		<-d.turns
		// A chart library's panic on odd data must not stop the service.
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
	}()
	figure, err := gather(ctx)
	if err != nil {
		return made, err
	}
	return draw(figure)
}

// incidentFigure charts a view from its recording, cut to the same viewer.
func (s *site) incidentFigure(ctx context.Context, cluster string, view *incident.Incident, viewer incident.Viewer, panels int) (chart.Figure, error) {
	collector := chart.OfIncident(view, s.kinds())
	err := s.api.Recorder(cluster).Events(ctx, view.ID, viewer, collector.Add)
	return collector.Figure(panels), err
}

// messageChart draws a delivery's incident as its recipient may see it.
func (s *site) messageChart(ctx context.Context, d notify.Delivery) ([]byte, error) {
	cluster, err := s.service.Cluster(d.Cluster)
	if err != nil {
		return nil, err
	}
	figure, err := s.incidentFigure(ctx, cluster.Name(), d.Incident, d.Viewer, messagePanels)
	// A delivery is stored just before its incident, which may not be readable yet.
	for tries := 0; errors.Is(err, bus.ErrNotFound) && tries < 5; tries++ {
		time.Sleep(laterWait)
		figure, err = s.incidentFigure(ctx, cluster.Name(), d.Incident, d.Viewer, messagePanels)
	}
	if err != nil {
		return nil, err
	}
	return figure.PNG()
}
