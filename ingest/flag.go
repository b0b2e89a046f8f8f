package ingest

// Flag is the value of a signal that is either true or false.
func Flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
