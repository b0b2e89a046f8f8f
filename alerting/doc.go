// Package alerting turns findings into messages, with a package for each step: incident joins findings,
// route says who hears, notify decides what each of them is owed, message words it, and courier sends it
// through a channel. Only the last two do I/O.
package alerting
