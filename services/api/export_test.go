package api

import (
	"maps"
	"slices"
)

func (a *API) Patterns() []string { return slices.Collect(maps.Keys(a.routes())) }
