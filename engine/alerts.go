package engine

import "github.com/jobwatch-hpc/jobwatch/internal/event"

func (e *Engine) takeAlert(ev *event.Event) {
	node := e.sender(ev)
	if len(node.Heard) == 0 && len(node.Sources) == 0 {
		node.Arrived = ev.Arrived // A name that only alerts have used is forgotten like any silent node.
	}
	ev.Node = node.Name
	node.Detectors.Alert(e.checkFor(nil), ev)
}
