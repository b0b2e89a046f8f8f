package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Coordinators names the coordinators of an account, in order.
func (q *Queue) Coordinators(ctx context.Context, account string) (users []string, err error) {
	if !userName.MatchString(account) {
		return nil, nil
	}
	command, err := q.Program("sacctmgr", "--noheader", "--parsable2", "show", "accounts", "withcoord", "where", "names="+account, "format=account,coordinators")
	if err != nil {
		return nil, errors.New("coordinators are read with Slurm's sacctmgr, and Slurm's commands are absent or turned off")
	}
	output, _, err := command.Output(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the coordinators of %s: %w", account, err)
	}
	for line := range strings.Lines(string(output)) {
		if name, list, _ := strings.Cut(strings.TrimSpace(line), "|"); strings.EqualFold(name, account) {
			users = slices.AppendSeq(users, strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }))
		}
	}
	slices.Sort(users)
	return slices.Compact(users), nil
}
