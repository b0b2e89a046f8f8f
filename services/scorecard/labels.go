package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fitting names the diagnoses whose advice addresses each class of crash. General advice fits only a user's own exception.
var fitting = map[string]string{
	"user_exception": `weights_do_not_fit devices_differ types_differ shapes_differ label_out_of_range database unused_parameters autograd
		empty_data data_ran_out not_picklable main_guard not_finite syntax_error wrong_call cuda_in_fork circular_import script_error
		weights_only damaged_file file_exists waits_for_input wrong_configuration not_supported undefined_name missing_key none_value
		missing_attribute index_out_of_range division_by_zero assertion not_a_number wrong_type wrong_value error`,
	"import_env": `missing_environment conda_not_set_up missing_modulefile numpy_version missing_module missing_library library_version
		circular_import package_version model_too_new missing_r_package missing_julia_package missing_class java_version build_failed
		missing_package broken_package missing_command wrong_cpu no_display windows_line_ends not_bash mpi_setup driver_too_old gpu_not_supported
		gpu_too_old cuda_version no_cuda_toolkit cpu_only_build no_gpu`,
	"missing_file":  "missing_script missing_file model_not_found workflow_files",
	"bad_arguments": "wrong_arguments wrong_configuration broken_command_line rendezvous_settings step_not_created mpi_slots",
	"auth":          "wandb_login hub_login login_refused licence permission_denied",
	"port_in_use":   "port_in_use",
	"disk_quota":    "disk_quota disk_full",
	"cuda_oom":      "gpu_out_of_memory kv_cache",
	"cuda_error": `cuda_error cuda_library device_assert cuda_in_fork wrong_gpu_number gpu_memory_fault gpu_broken gpu_busy no_gpu
		driver_too_old gpu_not_supported cuda_version`,
	"nccl_timeout":  "collective_timeout",
	"host_oom":      "host_out_of_memory java_heap killed",
	"killed_signal": "killed worker_died bus_error segmentation_fault process_limit host_out_of_memory",
	"app_fatal": `simulation_input unstable_simulation decomposition not_converged nextflow_task snakemake_rule workflow_definition
		workflow_locked workflow_files`,
}

// labelledJob is a real job's logs, and what became of it.
type labelledJob struct {
	files   []string
	outcome string
	// losses are the right answers, of which there is none if the job prints no training loss.
	losses    []float64
	lossKnown bool
	// root matches the error that ended a job that crashed, and diagnoses are those that fit its class.
	root      *regexp.Regexp
	class     string
	diagnoses []string
	counts    bool
}

// readLabels reads a manifest, whose files are at root/OWNER+NAME/PATH. It leaves out the jobs whose outcome is unclear.
func readLabels(manifest, root string) (jobs []labelledJob, err error) {
	text, err := os.ReadFile(manifest)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimRight(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), "\n")
	header := strings.Split(lines[0], "\t")
	for _, name := range []string{"repo", "path", "last_loss", "outcome", "root_error_words", "class"} {
		if !slices.Contains(header, name) {
			return nil, fmt.Errorf("%s:1: no column is named %s", manifest, name)
		}
	}
	for i, line := range lines[1:] {
		cells, row := strings.Split(line, "\t"), map[string]string{}
		for column, cell := range cells[:min(len(cells), len(header))] {
			row[header[column]] = cell
		}
		if row["outcome"] == "unclear" {
			continue
		}
		job, err := parseLabels(row, root)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", manifest, i+2, err)
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

// parseLabels reads a row, in whose cells a slash parts alternatives.
func parseLabels(row map[string]string, root string) (job labelledJob, err error) {
	alternatives := func(column string) []string {
		return strings.FieldsFunc(row[column], func(r rune) bool { return r == '/' })
	}
	job = labelledJob{outcome: row["outcome"], class: row["class"], lossKnown: row["last_loss"] != "unknown", counts: row["progress"] == "yes"}
	if !slices.Contains([]string{"healthy", "crashed", "diverged", "cancelled", "time_limit"}, job.outcome) {
		return job, fmt.Errorf("unknown outcome %q", job.outcome)
	}
	if !slices.Contains([]string{"", "yes", "no", "unknown"}, row["progress"]) {
		return job, fmt.Errorf("progress is %q, not yes, no or unknown", row["progress"])
	}
	for path := range strings.SplitSeq(row["path"], " + ") {
		file, err := filepath.Abs(filepath.Join(root, strings.ReplaceAll(row["repo"], "/", "+"), path))
		if _, missing := os.Stat(file); err != nil || missing != nil {
			return job, cmp.Or(err, missing)
		}
		job.files = append(job.files, file)
	}
	for _, text := range alternatives("last_loss") {
		loss, err := strconv.ParseFloat(text, 64)
		if err != nil && job.lossKnown {
			return job, fmt.Errorf("the loss %q is no number", text)
		}
		job.losses = append(job.losses, loss)
	}
	if job.outcome != "crashed" {
		return job, nil
	}
	for _, class := range alternatives("class") {
		if fitting[class] == "" {
			return job, fmt.Errorf("unknown class %q", class)
		}
		job.diagnoses = append(job.diagnoses, strings.Fields(fitting[class])...)
	}
	pattern := cmp.Or(row["root_error_regex"], strings.ReplaceAll(regexp.QuoteMeta(row["root_error_words"]), "/", "|"))
	if pattern == "" || job.class == "" {
		return job, fmt.Errorf("%s crashed, and needs a root error and a class", row["path"])
	}
	job.root, err = regexp.Compile("(?im)" + pattern)
	return job, err
}
