package main

import (
	"fmt"
	"testing"
)

func TestARuleIsGivenToReplayAndToRun(t *testing.T) {
	text := ""
	for step := 1; step <= 30; step++ {
		text += fmt.Sprintf("step %d loss 2.5\n", step)
	}
	log := saved(t, "slurm-7.out", text+"step 30 val loss: nan\n")
	expect(t, "replay --json --rule val_nan=isnan(val_loss) --rule val_nan.severity=critical "+log, "", 0, `"kind":"val_nan","severity":"critical"`, "")
	expect(t, "replay --rule val_nan=isnan(val_los) "+log, "", 0, "has a rule that cannot be judged, val_nan", "")
	if found := expect(t, "replay --json --rule high=loss>3 "+log, "", 0, "", ""); found != "" {
		t.Errorf("a rule that is not met found %s", found)
	}
	expect(t, "run --rule val_nan=isnan(val_loss) -- cat "+log, "", 0, "step 30", "trips the rule val_nan")
	for flags, cause := range map[string]string{
		"--rule gpu_fault=loss>1":           "gpu_fault is already a kind",
		"--rule a=loss":                     "not a condition",
		"--rule a=gpu_power_watts>1":        "is for a site's rules",
		"--rule a.for=5m":                   "write rule.a=CONDITION before",
		"--rule a=loss>1 --rule a.for=soon": "a time with its unit",
		"--rule a=loss>1 --rule a=loss>2":   "gives rule.a twice",
		"--rule all=loss>1":                 "all is already a kind",
	} {
		expect(t, "run "+flags+" -- true", "", exitUsage, "", cause)
		expect(t, "replay "+flags+" "+log, "", exitUsage, "", cause)
	}
}
